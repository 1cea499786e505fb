/* Keeps a flood of events from becoming a flood of log lines. */
#ifndef CHANNEL_LIMITER_H
#define CHANNEL_LIMITER_H

#include "channel/util.h"

/* A log takes this many lines at once, and from then on this many in each second. */
#define LIMITER_BURST 50
#define LIMITER_LINES_PER_SECOND 5

/* Begins as all zeros. Lines that must not hide each other get a limiter each. */
struct limiter {
	int64_t paid_until; /* when the lines so far would end, at the steady rate */
	unsigned long dropped;
};

/* To append to a line: " (7 earlier lines dropped)", or empty. */
struct limiter_note {
	char text[sizeof " (18446744073709551615 earlier lines dropped)"];
};

struct limiter_note limiter_note_of(unsigned long dropped);

/* Whether a line may be written at the time now, from now_ms(). If so, fills in ret_note. */
MUST_CHECK bool limiter_admit(struct limiter *limiter, int64_t now, struct limiter_note *ret_note);

#endif
