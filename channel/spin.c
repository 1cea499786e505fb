#include "channel/spin.h"

#include <sched.h>

#define BACKOFF_MAX 255
/* A yield that takes this long went to other work, which a sleeper would have preempted. */
#define BUSY_NS 700000
#define BUSY_FACTOR 64 /* so we lose under 2% that way */
#define BUSY_MAX_NS 1000000000

bool spin_until(struct spin *spin, bool (*ready)(void *), void *argument)
{
	if (spin->skips > 0) {
		spin->skips--;
		return false;
	}
	int64_t start = now_ns(), spent = 0;
	bool done = false;

	if (start < spin->busy_until)
		return false;
	while (!done && spent < spin->limit_ns) {
		sched_yield();
		done = ready(argument);
		spent = now_ns() - start;
	}
	if (spent > spin->limit_ns + BUSY_NS)
		spin->busy_until = start + MIN(spent * BUSY_FACTOR, BUSY_MAX_NS);
	spin->skips = done ? 0 : spin->backoff;
	spin->backoff = done ? spin->backoff / 2 : MIN(2 * spin->backoff + 1, BACKOFF_MAX);
	return done;
}
