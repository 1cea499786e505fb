/*
 * The phases FLUSHING and LINGERING. A slow peer gets all its bytes: we give up only on a dead
 * peer, at the program's own limit, or when the peer has taken nothing for the policy's
 * stall_timeout.
 */
#ifndef WORKER_STREAM_ENDING_H
#define WORKER_STREAM_ENDING_H

#include "decorator/worker/stream/connection.h"

/* Runs in each turn. Returns whether work is left. */
bool ending_advance(struct connection *connection);

/* For TIMER_CLOSE, TIMER_LINGER and TIMER_STALL. */
void ending_expire(struct connection *connection, enum timer timer);

#endif
