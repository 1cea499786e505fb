#include "decorator/worker/stream/sets.h"

#include "decorator/worker/stream/lane.h"

#include <sys/socket.h>

static struct {
	bool known;
	int socket;
} sets[TLSSEP_MAX_SETS];

_Static_assert(TLSSEP_MAX_SETS <= 64, "each set has a bit in one word");
static uint64_t marked; /* the sets that have had a mark since sets_wake() */

static void wake(uint32_t number)
{
	if (sets[number].known)
		send(sets[number].socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void set_adopt(uint32_t number, int *socket)
{
	if (sets[number].known)
		lane_close_descriptor(&sets[number].socket);
	sets[number].known = *socket >= 0;
	if (sets[number].known)
		sets[number].socket = lane_keep_descriptor(socket);

	/* A mark for the last set of this number may have cleared the new one's asleep. */
	if (!lane.board->sets[number].asleep)
		wake(number);
}

void set_mark(uint32_t number, uint32_t index)
{
	lane.board->changed[index / 64] |= BIT(index);
	lane.board->sets[number].words[index / 64 / 64] |= BIT(index / 64);
	marked |= BIT(number);
}

/* The library sets asleep and then reads the marks, so one of us sees the other. */
void sets_wake(void)
{
	while (marked) {
		uint32_t number = pop_lowest_bit(&marked);
		struct set_bell *bell = &lane.board->sets[number];

		if (bell->asleep && atomic_exchange(&bell->asleep, 0))
			wake(number);
	}
}
