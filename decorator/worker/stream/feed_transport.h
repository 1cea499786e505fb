/*
 * The transport of a TLSSEP_NO_SOCKET connection. It is the ring transport, but the application
 * also brings the peer's ciphertext, in the slot, and waits until we have done all that we can with
 * it. What we send goes into a socket pair as it would into any socket.
 */
#ifndef WORKER_STREAM_FEED_TRANSPORT_H
#define WORKER_STREAM_FEED_TRANSPORT_H

#include "channel/requests.h"
#include "decorator/worker/stream/ring_transport.h"

extern const struct transport_calls feed_transport_calls;

struct ring_transport *feed_transport_new(int *notification);

/* Takes a REQUEST_FEED, which a later turn answers. */
void feed_transport_feed(struct connection *connection, uint32_t serial, uint32_t size);

void feed_transport_reply(uint32_t serial, struct feed_reply reply);

#endif
