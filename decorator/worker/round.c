#include "decorator/worker/round.h"

#include "decorator/worker/check.h"
#include "decorator/worker/review.h"
#include "decorator/worker/stream/ring_transport.h"
#include "decorator/worker/stream/room.h"
#include "decorator/worker/stream/turn.h"

#define HANDSHAKES_NS 500000

/* Timers are found by a pass over all connections, so passes are at least this far apart. */
#define TIMER_GRAIN_MS 10

/* The slots whose handshakes wait for a turn, the oldest first. Each is here at most once. */
static struct {
	uint32_t slots[TLSSEP_MAX_CONNECTIONS];
	size_t first, count;
	bool holds[TLSSEP_MAX_CONNECTIONS];
} queue;

static void enqueue(uint32_t index)
{
	if (queue.holds[index])
		return;
	queue.holds[index] = true;
	queue.slots[(queue.first + queue.count) % COUNT(queue.slots)] = index;
	queue.count++;
}

static uint32_t dequeue(void)
{
	uint32_t index = queue.slots[queue.first];

	queue.first = (queue.first + 1) % COUNT(queue.slots);
	queue.count--;
	queue.holds[index] = false;
	return index;
}

static void serve_or_enqueue(uint32_t index)
{
	struct connection *connection = lane.connections[index];

	if (connection && connection->phase == PHASE_HANDSHAKE)
		enqueue(index);
	else if (connection)
		turn_take(connection);
}

static void serve_handshakes(void)
{
	int64_t end = queue.count > 1 ? now_ns() + HANDSHAKES_NS : 0;

	while (queue.count > 0) {
		struct connection *connection = lane.connections[dequeue()];

		if (connection)
			turn_take(connection);
		ring_transport_publish_held();
		if (queue.count > 0 && now_ns() >= end)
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
	check_serve();
	expire_timers();
	review_serve();
}

bool round_has_work(void)
{
	return queue.count > 0 || check_is_due() || review_is_due() || lane_has_work();
}
