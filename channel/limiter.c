#include "channel/limiter.h"

#include <stdio.h>

#define MS_PER_LINE ((int64_t)1000 / LIMITER_LINES_PER_SECOND)

struct limiter_note limiter_note_of(unsigned long dropped)
{
	struct limiter_note note = { "" };

	if (dropped > 0)
		(void)snprintf(note.text, sizeof note.text, " (%lu earlier lines dropped)",
		               dropped);
	return note;
}

bool limiter_admit(struct limiter *limiter, int64_t now, struct limiter_note *ret_note)
{
	if (limiter->paid_until >= now + LIMITER_BURST * MS_PER_LINE) {
		limiter->dropped++;
		return false;
	}
	limiter->paid_until = MAX(limiter->paid_until, now) + MS_PER_LINE;

	*ret_note = limiter_note_of(limiter->dropped);
	limiter->dropped = 0;
	return true;
}
