#include "decorator/worker/stream/ring_transport.h"

#include "decorator/worker/stream/sets.h"
#include "decorator/worker/tls/records.h"

#include <sys/socket.h>

/* The connections whose publish is held back. None of them is freed while it is here. */
static struct connection *held[64];
static size_t held_count;

static struct ring_transport *rings_of(const struct connection *connection)
{
	return (struct ring_transport *)connection->transport;
}

struct ring_transport *ring_transport_new(size_t size, int *notification, uint64_t idle_timeout)
{
	struct ring_transport *rings = calloc(1, size);

	if (!rings)
		return NULL;
	rings->base.calls = &ring_transport_calls;
	rings->notification = lane_keep_descriptor(notification);
	rings->set = NO_SET;
	rings->idle_timeout = idle_timeout;
	return rings;
}

/* A liar ends its own connection. An ending must not overtake a file that was sent before it. */
static void collect(struct connection *connection)
{
	struct ring_transport *rings = rings_of(connection);
	struct slot *slot = connection->slot;
	uint32_t ending = slot->ending;

	if (ending == rings->ending || connection->released || slot->files != rings->files)
		return;
	rings->ending = ending;
	if (ending & ENDING_SHUT_DOWN)
		connection_shut_down(connection);
	if (ending & ENDING_CLOSE) {
		uint32_t timeout = slot->close_timeout;

		connection_release(connection, timeout ? deadline_in(timeout) : NEVER);
	}
}

/* Shows the application what is in the incoming ring, and wakes it if it dozes. */
static void publish(struct connection *connection)
{
	struct ring_transport *rings = rings_of(connection);
	bool ended = connection->reading != READING_OPEN;

	rings->shown = ended ? SHOWN_END : SHOWN_OPEN;
	rings->shown_position = connection->in.position;
	if (!ended && ring_publish_watched(&connection->in))
		return;
	if (!ring_publish(&connection->in, ended ? RING_ENDED : 0))
		return;
	if (rings->set != NO_SET)
		set_mark(rings->set, connection->index);
	else if (rings->notification >= 0)
		send(rings->notification, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void ring_transport_publish_held(void)
{
	for (size_t i = 0; i < held_count; i++) {
		struct ring_transport *rings = rings_of(held[i]);

		rings->held_back = false;
		if (rings->shown_position != held[i]->in.position)
			publish(held[i]);
	}
	held_count = 0;
	sets_wake();
}

static void hold_back(struct connection *connection)
{
	struct ring_transport *rings = rings_of(connection);

	if (rings->held_back)
		return;
	rings->held_back = true;
	held[held_count++] = connection;
	if (held_count == COUNT(held))
		ring_transport_publish_held();
}

/* Ends the application's stall if what it waits for has come about. Returns whether it did. */
static bool end_stall(struct connection *connection)
{
	struct slot *slot = connection->slot;
	uint32_t flush = STALL_FLUSH;

	if (connection->writing == WRITING_OVER)
		return slot->out.stall != STALL_NONE &&
		       atomic_exchange(&slot->out.stall, STALL_NONE) != STALL_NONE;
	if (!connection->established)
		return false;

	bool flushed = !connection->wire.backlog && connection->file.fd < 0;
	if (flushed)
		atomic_store_explicit(&slot->flushed, connection->out.position,
		                      memory_order_release);
	if (ring_unstall(&connection->out))
		return true;
	return flushed && slot->out.stall == STALL_FLUSH && ring_used(&connection->out) == 0 &&
	       atomic_compare_exchange_strong(&slot->out.stall, &flush, STALL_NONE);
}

static void unstall(struct connection *connection)
{
	const struct ring_transport *rings = rings_of(connection);
	char plug[PLUG_SIZE];

	if (!end_stall(connection))
		return;
	if (rings->set != NO_SET)
		set_mark(rings->set, connection->index);
	else
		recv(rings->notification, plug, sizeof plug, MSG_DONTWAIT);
}

/* The first publish ends the handshake, so all else that the application will ask comes before. */
static void deliver(struct connection *connection)
{
	struct ring_transport *rings = rings_of(connection);
	bool opened = connection->established && rings->shown == SHOWN_NOTHING;
	bool write_ended = connection->writing == WRITING_OVER && !rings->write_end_shown;
	bool read_ended = connection->reading != READING_OPEN && rings->shown != SHOWN_END;
	uint64_t fresh = connection->in.position - rings->shown_position;

	if (opened)
		connection->slot->established = true;
	if (write_ended) {
		connection->slot->write_ended = true;
		rings->write_end_shown = true;
	}
	if (opened || write_ended)
		unstall(connection);

	if (opened || read_ended || fresh >= RECORD_SIZE)
		publish(connection);
	else if (fresh > 0)
		hold_back(connection);
}

/* A forked child may hold the socket too, so closing it would not be enough. */
static void hang_up(struct ring_transport *rings)
{
	if (rings->notification >= 0)
		shutdown(rings->notification, SHUT_RDWR);
	lane_close_descriptor(&rings->notification);
}

static bool end_turn(struct connection *connection, bool work_left)
{
	deliver(connection);
	unstall(connection);
	/* This is what a blocking tlssep_close() waits for. */
	if (connection->released && connection->writing == WRITING_OVER)
		hang_up(rings_of(connection));
	return work_left;
}

/* What the application wrote is still sent, but with no close_notify unless it asked for one. */
static void application_gone(struct connection *connection)
{
	collect(connection);
	if (!connection->released)
		connection_release(connection, NEVER);
}

static void destroy(struct connection *connection)
{
	struct ring_transport *rings = rings_of(connection);

	if (rings->held_back)
		ring_transport_publish_held();
	hang_up(rings);
	free(TAKE(connection->transport));
}

const struct transport_calls ring_transport_calls = {
	.collect = collect,
	.deliver = deliver,
	.end_turn = end_turn,
	.application_gone = application_gone,
	.destroy = destroy,
};
