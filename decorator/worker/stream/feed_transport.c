#include "decorator/worker/stream/feed_transport.h"

#include "decorator/worker/stream/traffic.h"

/* A feed waits this long for the keeper or the resolver. Then the application must call again. */
#define PATIENCE_MS 20

struct feed_transport {
	struct ring_transport rings;
	bool feeding; /* A request is waiting for its reply. */
	uint32_t serial, size;
};

static struct feed_transport *feed_of(const struct connection *connection)
{
	return (struct feed_transport *)connection->transport;
}

struct ring_transport *feed_transport_new(int *notification)
{
	struct ring_transport *rings =
		ring_transport_new(sizeof(struct feed_transport), notification, 0);

	if (rings)
		rings->base.calls = &feed_transport_calls;
	return rings;
}

void feed_transport_feed(struct connection *connection, uint32_t serial, uint32_t size)
{
	struct feed_transport *feed = feed_of(connection);
	struct wire *wire = &connection->wire;

	feed->feeding = true;
	feed->serial = serial;
	feed->size = size;
	wire->fed = (struct span){ connection->slot->fed, size };
	/* The application may have ended the input or taken output, and we may be ahead of epoll.
	 */
	wire->readable = wire->fd >= 0;
	wire->blocked = false;
	lane_schedule(connection->index);
}

void feed_transport_reply(uint32_t serial, struct feed_reply reply)
{
	uint8_t buffer[REPLY_MAX];
	struct message body = MESSAGE(buffer, sizeof buffer);

	code_feed_reply(ENCODER(&body), &reply);
	lane_reply(serial, &no_error, &body);
}

static void finish_feeding(struct connection *connection)
{
	struct feed_transport *feed = feed_of(connection);
	struct wire *wire = &connection->wire;
	struct feed_reply reply = {
		.taken = feed->size,
		.unfinished = wire->backlog || connection->file.fd >= 0,
	};

	/* Once reading is over, all input counts as taken, and the other calls say why. */
	if (connection->reading == READING_OPEN) {
		reply.taken -= (uint32_t)wire->fed.size;
		reply.unfinished |= wire->readable || task_unfinished(&connection->tls.task);
	}
	wire->fed.size = 0;
	feed->feeding = false;
	connection_set_timer(connection, TIMER_FEED_REPLY, NEVER);
	ring_transport_publish_held();
	connection->slot->fed_taken = reply.taken;
	feed_transport_reply(feed->serial, reply);
}

static bool end_turn(struct connection *connection, bool work_left)
{
	work_left = ring_transport_calls.end_turn(connection, work_left);
	if (!feed_of(connection)->feeding || work_left)
		return work_left;
	if (!task_unfinished(&connection->tls.task))
		finish_feeding(connection);
	else if (connection->timers[TIMER_FEED_REPLY] == NEVER)
		connection_set_timer(connection, TIMER_FEED_REPLY, deadline_in(PATIENCE_MS));
	return false;
}

static void expire(struct connection *connection, enum timer timer)
{
	(void)timer;
	finish_feeding(connection);
}

static void collect(struct connection *connection)
{
	ring_transport_calls.collect(connection);
}

static void deliver(struct connection *connection)
{
	ring_transport_calls.deliver(connection);
}

static void application_gone(struct connection *connection)
{
	ring_transport_calls.application_gone(connection);
}

static void destroy(struct connection *connection)
{
	traffic_mark_heavy(connection);
	ring_transport_calls.destroy(connection);
}

const struct transport_calls feed_transport_calls = {
	.collect = collect,
	.deliver = deliver,
	.end_turn = end_turn,
	.expire = expire,
	.application_gone = application_gone,
	.destroy = destroy,
};
