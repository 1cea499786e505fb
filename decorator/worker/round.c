#include "decorator/worker/round.h"

#include "decorator/worker/check.h"
#include "decorator/worker/review.h"
#include "decorator/worker/stream/ring_transport.h"
#include "decorator/worker/stream/room.h"
#include "decorator/worker/stream/turn.h"

#define HANDSHAKES_NS 500000

/* Timers are found by a pass over all connections, so passes are at least this far apart. */
#define TIMER_GRAIN_MS 10

/* Slots that wait for a turn, the oldest first. Each is in a queue at most once. */
struct slot_queue {
	uint32_t slots[TLSSEP_MAX_CONNECTIONS];
	size_t first, count;
	bool holds[TLSSEP_MAX_CONNECTIONS];
};

static struct slot_queue handshakes, endings;

static void enqueue(struct slot_queue *queue, uint32_t index)
{
	if (queue->holds[index])
		return;
	queue->holds[index] = true;
	queue->slots[(queue->first + queue->count) % COUNT(queue->slots)] = index;
	queue->count++;
}

static void serve_oldest(struct slot_queue *queue)
{
	uint32_t index = queue->slots[queue->first];

	queue->count--;
	/* An empty queue starts again at its first place, so light use stays in one page. */
	queue->first = queue->count == 0 ? 0 : (queue->first + 1) % COUNT(queue->slots);
	queue->holds[index] = false;
	if (lane.connections[index])
		turn_take(lane.connections[index]);
}

/* A liar gains only a later turn for its own connection. */
static bool has_only_to_end(struct connection *connection)
{
	bool is_closed = connection->released || connection->slot->ending & ENDING_CLOSE;

	return is_closed && ring_used(&connection->out) == 0;
}

static void serve_or_enqueue(uint32_t index)
{
	struct connection *connection = lane.connections[index];

	if (!connection)
		return;
	if (connection->phase == PHASE_HANDSHAKE)
		enqueue(&handshakes, index);
	else if (has_only_to_end(connection))
		enqueue(&endings, index);
	else
		turn_take(connection);
}

static void serve_handshakes(void)
{
	int64_t end = handshakes.count > 1 ? now_ns() + HANDSHAKES_NS : 0;

	while (handshakes.count > 0) {
		serve_oldest(&handshakes);
		ring_transport_publish_held();
		if (handshakes.count > 0 && now_ns() >= end)
			break;
	}
}

static void expire_timers(void)
{
	if (lane.next_timer == NEVER)
		return;
	int64_t now = now_ms();
	if (now < lane.next_timer)
		return;

	lane.next_timer = NEVER;
	for (uint32_t index = 0; index < lane.slots_used; index++) {
		struct connection *connection = lane.connections[index];

		if (!connection)
			continue;
		if (connection->next_timer <= now)
			turn_expire_timers(connection, now);
		lane.next_timer = MIN(lane.next_timer, connection->next_timer);
	}
	lane.next_timer = MAX(lane.next_timer, now + TIMER_GRAIN_MS);
	room_keep();
}

void round_serve(void)
{
	lane_for_each_due(serve_or_enqueue);
	ring_transport_publish_held();
	serve_handshakes();
	while (endings.count > 0)
		serve_oldest(&endings);
	check_serve();
	expire_timers();
	review_serve();
	ring_transport_publish_held();
}

bool round_has_work(void)
{
	return handshakes.count > 0 || check_is_due() || review_is_due() || lane_has_work();
}
