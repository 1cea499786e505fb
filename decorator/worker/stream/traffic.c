#include "decorator/worker/stream/traffic.h"

#include <sys/mman.h>

#define IDLE_MS 1000     /* until empty rings give their pages back */
#define LIGHT_BYTES 4096 /* of each ring, which are not worth giving back */
#define WARM_SLOTS 8     /* the first, which keep their pages for the next connection */

static bool conversation;

/* Whether a slot holds more than the first page of each ring. This outlasts its connection. */
static bool heavy[TLSSEP_MAX_CONNECTIONS];

void traffic_note(struct connection *connection)
{
	const struct ring *in = &connection->in, *out = &connection->out;
	struct traffic *traffic = &connection->traffic;
	bool received = in->position != traffic->in;
	bool sent = out->position != traffic->out;

	if (received || sent) {
		if (in->position - in->base > LIGHT_BYTES ||
		    out->position - out->base > LIGHT_BYTES)
			heavy[connection->index] = true;
		conversation = traffic->sent_last ? received : sent;
		*traffic = (struct traffic){ in->position, out->position, sent, .moved = true };
	}
	if (heavy[connection->index] && connection->phase == PHASE_OPEN &&
	    connection->timers[TIMER_TRIM] == NEVER)
		connection_set_timer(connection, TIMER_TRIM, deadline_in(IDLE_MS));
}

bool traffic_is_conversation(void)
{
	return conversation;
}

void traffic_mark_heavy(const struct connection *connection)
{
	heavy[connection->index] = true;
}

static void give_pages_back(const struct connection *connection, size_t size)
{
	madvise(connection->slot->in_data, size, MADV_REMOVE);
	heavy[connection->index] = false;
}

/* Only the rings are trimmed, since the application may be filling fed at any time. */
void traffic_trim_if_idle(struct connection *connection)
{
	if (!connection->traffic.moved && ring_hold(&connection->out)) {
		if (ring_used(&connection->out) == 0 && ring_room(&connection->in) == RING_SIZE)
			give_pages_back(connection, 2 * RING_SIZE);
		ring_let_go(&connection->out);
	}
	connection->traffic.moved = false;
	if (heavy[connection->index])
		connection_set_timer(connection, TIMER_TRIM, deadline_in(IDLE_MS));
}

void traffic_end(struct connection *connection)
{
	if (heavy[connection->index] && connection->index >= WARM_SLOTS && !lane.leaving)
		give_pages_back(connection, 2 * RING_SIZE + FED_MAX);
}
