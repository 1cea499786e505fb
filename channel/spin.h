/*
 * A short wait that does not sleep, since waking a process costs more than a small message does.
 * It yields the core at each look, and turns itself off where it does not pay.
 */
#ifndef CHANNEL_SPIN_H
#define CHANNEL_SPIN_H

#include "channel/util.h"

#define SPIN_NS 60000 /* about what two wake-ups cost */

/* One kind of wait in one thread: its limit, and what has been learnt of it. */
struct spin {
	int64_t limit_ns;
	unsigned skips, backoff; /* in waits */
	int64_t busy_until;
};

/* Returns whether ready(argument) came true in time. */
bool spin_until(struct spin *spin, bool (*ready)(void *), void *argument);

#endif
