/*
 * The worker's side of the application's sets. A connection in a set has no notification socket. We
 * mark it on the board instead, and wake the set only if it sleeps.
 */
#ifndef WORKER_STREAM_SETS_H
#define WORKER_STREAM_SETS_H

#include "channel/requests.h"

/* Takes the socket through which a set is woken, in place of any earlier one. It may be -1. */
void set_adopt(uint32_t number, int *socket);

/* Notes for the set that this slot's connection may have become readable or writable. */
void set_mark(uint32_t number, uint32_t index);

/*
 * Wakes the sets that have new marks, if they sleep. A program that was woken at each mark could
 * take our core, find one connection, and sleep again.
 */
void sets_wake(void);

#endif
