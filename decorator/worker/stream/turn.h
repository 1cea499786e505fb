/*
 * One turn of one connection: all that it can do now, within one batch each way. This is the order
 * in which the other files of this directory come into play.
 */
#ifndef WORKER_STREAM_TURN_H
#define WORKER_STREAM_TURN_H

#include "channel/requests.h"
#include "decorator/worker/stream/connection.h"

/* Begins the handshake of a new connection that has its transport. */
void turn_first(struct connection *connection, const struct open_request *untrusted);

/* Schedules the connection again if work is left. It may free the connection. */
void turn_take(struct connection *connection);

/* Acts on the timers that have run out by now. */
void turn_expire_timers(struct connection *connection, int64_t now);

#endif
