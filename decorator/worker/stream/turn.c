#include "decorator/worker/stream/turn.h"

#include "decorator/worker/stream/ending.h"
#include "decorator/worker/stream/traffic.h"
#include "decorator/worker/stream/transfer.h"
#include "decorator/worker/tls/handshake.h"

static void schedule_woken(void *owner)
{
	const struct connection *connection = owner;

	lane_schedule(connection->index);
}

static void send_ahead(void *owner)
{
	struct connection *connection = owner;

	wire_send_ahead(&connection->wire);
}

/* The TLS of the connection whose session the application wants to resume, or NULL. */
static const struct tls *resumed_tls(const struct open_request *untrusted)
{
	if (untrusted->resume == 0)
		return NULL;
	const struct connection *other = lane.connections[untrusted->resume - 1];
	return other && other->established ? &other->tls : NULL;
}

void turn_first(struct connection *connection, const struct open_request *untrusted)
{
	struct wire *wire = &connection->wire;
	struct tls_setup setup = {
		.socket = wire->fd,
		.bio = wire_bio(wire),
		.slot = connection->slot,
		.resumed = resumed_tls(untrusted),
		.woken = schedule_woken,
		.send_ahead = send_ahead,
		.owner = connection,
	};
	struct error error;

	if (!handshake_begin(&connection->tls, untrusted, setup, &error) ||
	    !wire_watch(wire, &error)) {
		/* What is no connection of ours, such as a listener, must not be shut down. */
		if (!socket_connected(wire->fd, &(struct ends){ 0 }, &(struct error){ 0 }))
			wire_close(wire);
		connection_give_up(connection, &error);
		return;
	}
	wire_configure(wire, false);
	/* The client's hello is probably there, so a server need not wait for epoll to say so. */
	wire->readable = untrusted->flags & TLSSEP_SERVER;
	connection_set_timer(connection, TIMER_HANDSHAKE,
	                     deadline_in(untrusted->handshake_timeout));
	lane_schedule(connection->index);
}

void turn_take(struct connection *connection)
{
	const struct transport_calls *transport = connection->transport->calls;

	transport->collect(connection);
	bool work_left = transfer_in(connection);
	transport->deliver(connection);
	work_left |= transfer_out(connection);
	wire_flush(&connection->wire);
	work_left |= traffic_note(connection);
	work_left |= ending_advance(connection);
	work_left = transport->end_turn(connection, work_left);

	if (connection->in.broken || connection->out.broken)
		die_lied_to("a ring's position is out of range");

	if (connection->released && !connection_has_socket(connection)) {
		transport->destroy(connection);
		traffic_end(connection);
		connection_free(connection);
	} else if (work_left) {
		lane_schedule(connection->index);
	}
}

static void expire(struct connection *connection, enum timer timer)
{
	static const struct error late = { TLSSEP_STATUS_TIMEOUT, "the handshake timed out" };

	switch (timer) {
	case TIMER_HANDSHAKE:
		connection_give_up(connection, &late);
		break;
	case TIMER_TASK:
		task_wake(&connection->tls.task);
		break;
	case TIMER_CLOSE:
	case TIMER_LINGER:
	case TIMER_STALL:
		ending_expire(connection, timer);
		break;
	case TIMER_TRIM:
		traffic_trim(connection);
		break;
	default:
		connection->transport->calls->expire(connection, timer);
	}
}

void turn_expire_timers(struct connection *connection, int64_t now)
{
	for (enum timer timer = 0; timer < TIMER_COUNT; timer++) {
		if (connection->timers[timer] <= now) {
			connection->timers[timer] = NEVER;
			expire(connection, timer);
		}
	}
	connection->next_timer = NEVER;
	for (enum timer timer = 0; timer < TIMER_COUNT; timer++)
		connection->next_timer = MIN(connection->next_timer, connection->timers[timer]);
}
