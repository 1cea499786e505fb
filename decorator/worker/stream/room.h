/*
 * Keeping room for new connections. When descriptors or slots run short, we first cut what loses no
 * data: the oldest handshakes whose clients are silent, and then the oldest relays that have never
 * carried a byte. Only then do we cut the closed connections whose last bytes have been stalled for
 * longest. Each cut is logged.
 */
#ifndef WORKER_STREAM_ROOM_H
#define WORKER_STREAM_ROOM_H

#include "channel/util.h"

/* Notes our limit on descriptors. */
void room_prepare(void);

/* Cuts one connection if room is short, and one has waited long enough. Then looks again soon. */
void room_keep(void);

/* The same, for when memory has run out. */
void room_make_for_memory(void);

#endif
