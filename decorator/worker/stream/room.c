#include "decorator/worker/stream/room.h"

#include "decorator/worker/stream/relay_transport.h"

#include <sys/resource.h>

#define OWN_DESCRIPTORS 12   /* the lane's, and some for the keeper's answers */
#define SPARE_DESCRIPTORS 32 /* for the connections that arrive before a cut takes effect */
#define SPARE_SLOTS 8
#define PATIENCE_MS 1000 /* Nothing that has waited less than this is cut. */
#define RETRY_MS 100     /* after a search that found nothing to cut */

static size_t descriptor_limit = SIZE_MAX;

void room_prepare(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		die_errno("cannot read the limit on descriptors");
	descriptor_limit = (size_t)MIN(limit.rlim_cur, SIZE_MAX);
}

/* Each of these gives the time since which a connection has been of its kind, or 0. */

static int64_t silent_since(const struct connection *connection)
{
	bool awaits_client = connection->phase == PHASE_HANDSHAKE && connection->tls.ssl &&
	                     SSL_is_server(connection->tls.ssl) && !connection->wire.readable &&
	                     !task_unfinished(&connection->tls.task);

	return awaits_client ? connection->began : 0;
}

static int64_t unused_since(const struct connection *connection)
{
	bool unused = connection->phase == PHASE_OPEN &&
	              connection->transport->calls == &relay_transport_calls &&
	              connection->in.position == 0 && connection->out.position == 0;

	return unused ? connection->began : 0;
}

static int64_t stalled_since(const struct connection *connection)
{
	return connection->phase == PHASE_DROPPED ? 0 : connection->stall.since;
}

/* In the order in which they are cut. */
static const struct kind {
	int64_t (*since)(const struct connection *connection);
	const char *why;
} kinds[] = {
	{ silent_since, "this is the oldest handshake that waits for its client" },
	{ unused_since, "this is the oldest relay that has never carried a byte" },
	{ stalled_since, "this connection's last bytes have been stalled for longest" },
};

static struct connection *find_longest(int64_t (*since)(const struct connection *))
{
	struct connection *longest = NULL;
	int64_t earliest = now_ms() - PATIENCE_MS;

	for (uint32_t index = 0; index < lane.slots_used; index++) {
		struct connection *connection = lane.connections[index];
		int64_t time = connection ? since(connection) : 0;

		if (time != 0 && time <= earliest) {
			earliest = time;
			longest = connection;
		}
	}
	return longest;
}

static void cut_one(const char *shortage)
{
	static int64_t next_search;
	struct error error;

	if (now_ms() < next_search)
		return;
	for (size_t i = 0; i < COUNT(kinds); i++) {
		struct connection *victim = find_longest(kinds[i].since);

		if (!victim)
			continue;
		error_set(&error, TLSSEP_STATUS_LIMIT,
		          "dropped to make room: the worker is short of %s, and %s", shortage,
		          kinds[i].why);
		connection_cut(victim, &error);
		return;
	}
	next_search = now_ms() + RETRY_MS;
}

/* A cut frees the socket at once, but the rest only when the application has closed its side. */
void room_keep(void)
{
	size_t spare = MIN(SPARE_DESCRIPTORS, descriptor_limit / 8);

	if (lane.descriptor_count + OWN_DESCRIPTORS + spare > descriptor_limit)
		cut_one("descriptors (RLIMIT_NOFILE)");
	else if (lane.connection_count + MIN(SPARE_SLOTS, lane.capacity / 8) >= lane.capacity)
		cut_one("slots for connections");
	else
		return;
	/* After a burst, all may be too young to cut, and no other event need come. */
	lane.next_timer = MIN(lane.next_timer, deadline_in(RETRY_MS));
}

void room_make_for_memory(void)
{
	cut_one("memory or address space");
}
