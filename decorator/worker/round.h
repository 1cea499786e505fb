/*
 * One round of the worker's loop: a turn for each connection that is due, and then the timers.
 *
 * Data comes first. Handshakes are slow, so they queue up, and each round takes only as many as fit
 * in a short time. Connections that have only to end come last, since nobody is waiting for them.
 */
#ifndef DECORATOR_WORKER_ROUND_H
#define DECORATOR_WORKER_ROUND_H

#include "channel/util.h"

void round_serve(void);

/* Whether the next round has something to do without any event. */
bool round_has_work(void);

#endif
