/*
 * The transport of a relayed or detached connection: we play the application's part on the rings,
 * for a plain socket.
 *
 * Until the peer's stream has ended cleanly, closing that socket resets it, so that neither a cut
 * nor our death looks like an end. For TCP, SO_LINGER does that. For a detached connection, it is a
 * byte that we leave unread.
 */
#ifndef WORKER_STREAM_RELAY_TRANSPORT_H
#define WORKER_STREAM_RELAY_TRANSPORT_H

#include "decorator/worker/stream/connection.h"

extern const struct transport_calls relay_transport_calls;

/* Takes the socket, and replaces the connection's ring transport. On failure nothing changes. */
MUST_CHECK bool relay_transport_take_over(struct connection *connection, int *plain, bool detached,
                                          struct error *error);

/* tlssep_terminate() does not wait for a detached connection. */
bool relay_transport_is_detached(const struct connection *connection);

#endif
