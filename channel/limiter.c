#include "channel/limiter.h"

#include <stdio.h>

#define MS_PER_LINE ((int64_t)1000 / LIMITER_LINES_PER_SECOND)

bool limiter_admit(struct limiter *limiter, int64_t now, struct limiter_note *ret_note)
{
	if (limiter->paid_until >= now + LIMITER_BURST * MS_PER_LINE) {
		limiter->dropped++;
		return false;
	}
	limiter->paid_until = MAX(limiter->paid_until, now) + MS_PER_LINE;

	ret_note->text[0] = '\0';
	if (limiter->dropped > 0)
		(void)snprintf(ret_note->text, sizeof ret_note->text,
		               " (%lu earlier lines dropped)", limiter->dropped);
	limiter->dropped = 0;
	return true;
}
