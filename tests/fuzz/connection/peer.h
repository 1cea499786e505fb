/* The far end of the connection: an OpenSSL client that acts only when it is told to. */
#ifndef FUZZ_CONNECTION_PEER_H
#define FUZZ_CONNECTION_PEER_H

#include "stream.h"

extern struct tally peer;

/* Queues the hello, and returns the worker's end of the socket. */
int peer_begin(bool old_version);
void peer_end(void);

/* These queue ciphertext. Where the peer can no longer send, they do nothing. */
void peer_write(size_t size);
void peer_send_close_notify(void);
void peer_send_damaged_record(void);

/* The queued ciphertext, and the removal of its first bytes. */
struct span peer_queued(void);
void peer_dequeue(size_t size);

/* Sends what the socket takes of the queue. Returns whether that was anything. */
bool peer_push(void);

/* Takes up to this much from the socket, and goes on with the handshake. Returns the same. */
bool peer_read(size_t size);

/* These act on the socket alone, with no close_notify. */
void peer_half_close(void);
void peer_close(void);

#endif
