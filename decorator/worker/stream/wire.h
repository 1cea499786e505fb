/*
 * A socket that never blocks, and the BIO through which OpenSSL reads and writes it.
 *
 * Many records move in one system call. Since connections take turns, all wires share one buffer
 * for input and one for output. A wire has memory of its own only for what is left over from a
 * turn.
 *
 * A socket's flags are shared with whoever else holds it, so every call says MSG_DONTWAIT itself.
 */
#ifndef WORKER_STREAM_WIRE_H
#define WORKER_STREAM_WIRE_H

#include "channel/ring.h"
#include "decorator/worker/base/address.h"
#include "decorator/worker/base/events.h"

#include <openssl/bio.h>

#define BATCH_SIZE ((size_t)256 * 1024) /* what one connection moves, each way, in one turn */

struct wire {
	int fd;
	uint32_t index; /* of the connection that its events schedule */
	struct watch watch;

	/* What epoll has told us. */
	bool readable;
	bool blocked; /* It takes no more bytes for now. */
	bool hung_up; /* The other end sends no more, so a short read does not mean "no more yet".
	               */
	bool closed;  /* Neither direction is open. */
	bool failed;  /* It was reset, or the other end has stopped answering. */

	/* What system calls have told us. */
	bool ended; /* All input has been received. */
	int receive_errno, send_errno;
	uint64_t received, sent;

	struct span kept; /* input that was left when a handshake had to wait */
	struct span fed;  /* untrusted input from tlssep_feed(), which comes before the socket's */
	uint8_t *backlog; /* output that the socket has not taken yet */
	size_t backlog_at, backlog_size;
	BIO *flight; /* see wire_send_ahead() */

	/* In a handshake, the peer is waiting. Afterwards, a ticket can go with the first data. */
	bool obeys_flush;
};

/* Runs once, before the first wire_bio(). */
void wire_prepare(void);
BIO *wire_bio(struct wire *wire);

/* Takes the socket. */
void wire_open(struct wire *wire, int *socket, uint32_t index);
MUST_CHECK bool wire_watch(struct wire *wire, struct error *error);
void wire_configure(struct wire *wire, bool reset_on_close);
void wire_close(struct wire *wire);

/* Each makes one system call at most. After a failure to send, all bytes count as sent. */
size_t wire_receive(struct wire *wire, struct span to);
size_t wire_send(struct wire *wire, const uint8_t *bytes, size_t size);

/* Makes the batch that OpenSSL will read: all that was kept, or else up to limit new bytes. */
size_t wire_fill(struct wire *wire, size_t limit);
bool wire_has_input(const struct wire *wire);

/* Saves the rest of the batch for the next wire_fill(). */
MUST_CHECK bool wire_keep_input(struct wire *wire, struct error *error);

/* Sends what OpenSSL has written. What the socket does not take goes into the backlog. */
void wire_flush(struct wire *wire);

/* In a handshake, sends the part of a flight that OpenSSL has made so far. */
void wire_send_ahead(struct wire *wire);

/* A number that changes whenever the other end takes some of our bytes. */
uint64_t wire_progress(const struct wire *wire);

/* Whether a live TCP connection has bytes to deliver. Closing it now could lose them. */
bool wire_is_delivering(const struct wire *wire);

/* For the log. */
struct endpoint wire_peer(const struct wire *wire);

#endif
