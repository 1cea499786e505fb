/*
 * Carries one connection's ciphertext between the program's transport and the decorator.
 *
 * Results are the library's. AGAIN comes with errno EAGAIN or EINTR, and sets wants_write. NETWORK
 * is a failure of the transport, with its errno. One thread may pull while another pushes.
 */
#ifndef PRELOAD_PUMP_H
#define PRELOAD_PUMP_H

#include "preload/preload.h"

#include <pthread.h>

#define PUMP_WRITE_BATCH ((size_t)64 * 1024) /* the most plaintext to write before collecting */

/* Both are like read(2) and write(2), and block if the program's transport does. */
struct transport {
	ssize_t (*pull)(void *owner, void *data, size_t size);
	ssize_t (*push)(void *owner, const void *data, size_t size);
};

/* The random bytes of a hello. They cross the network in clear text. */
struct hello_random {
	bool seen;
	uint8_t bytes[32];
};

struct pump {
	const struct transport *transport;
	void *owner;
	tlssep_desc_t desc;
	bool established;     /* the handshake is over */
	bool first_byte_sent; /* by peer_find_socket_with_a_byte(), so we must skip it */
	_Atomic bool wants_write, complained;
	struct hello_random client_random, server_random;

	/* Only the reading thread uses these. */
	uint8_t *in;
	size_t in_size;  /* all bytes in the buffer */
	size_t in_whole; /* those that make up complete records */
	int held_errno;  /* a failure to report after the complete records before it */
	bool unfinished; /* the decorator must be fed again before it needs new records */
	bool ended;      /* the decorator has been told that the transport has ended */

	/* This lock guards the queue for the peer. It is never held while the transport is used. */
	pthread_mutex_t feed_lock;
	uint8_t *out;
	size_t out_at, out_size;
};

/* False if memory runs out. pump_done() also takes a pump that is all zeros. */
MUST_CHECK bool pump_init(struct pump *pump, const struct transport *transport, void *owner);
void pump_done(struct pump *pump);

/* Passes on the result of a call to the library, and prints the cause of the first real failure. */
tlssep_status_t pump_report(struct pump *pump, tlssep_status_t status);

/* Gives AGAIN, and notes what the program should wait for. */
tlssep_status_t pump_again(struct pump *pump, bool writing);

/* Feeds the decorator what it has not finished with, or else about budget bytes of new records. */
tlssep_status_t pump_pull(struct pump *pump, size_t budget);

/* Queues what the decorator has for the peer. */
tlssep_status_t pump_collect(struct pump *pump);

/* Sends the queue. Only one thread at a time may call this. */
tlssep_status_t pump_push(struct pump *pump);

#endif
