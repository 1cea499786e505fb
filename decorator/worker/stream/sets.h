/*
 * The worker's side of the application's sets. A connection in a set has no notification socket. We
 * mark it on the board instead, and wake the set only if it sleeps.
 */
#ifndef WORKER_STREAM_SETS_H
#define WORKER_STREAM_SETS_H

#include "channel/requests.h"

/* Takes the socket through which a set is woken, in place of any earlier one. It may be -1. */
void set_adopt(uint32_t number, int *socket);

/* Tells the set that this slot's connection may have become readable or writable. */
void set_mark(uint32_t number, uint32_t index);

#endif
