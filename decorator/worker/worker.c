#include "decorator/worker/worker.h"

#include "channel/spin.h"
#include "decorator/worker/orders.h"
#include "decorator/worker/requests.h"
#include "decorator/worker/round.h"
#include "decorator/worker/setup.h"
#include "decorator/worker/stream/relay_transport.h"
#include "decorator/worker/stream/room.h"
#include "decorator/worker/stream/traffic.h"
#include "decorator/worker/tls/handshake.h"
#include "decorator/worker/tls/narrow.h"

#include <malloc.h>

#define FLIGHT_NS 600000 /* for a near peer to do its part of a handshake */

static bool holds_up_termination(const struct connection *connection)
{
	if (!connection)
		return false;
	if (relay_transport_is_detached(connection) && !connection->tls.is_tied)
		return false;
	return !connection->released || connection->phase == PHASE_FLUSHING;
}

/* The application has exited, or nothing is left for it to wait for. */
static void cut_tied_relays(void *unused, uint32_t events)
{
	static const struct error stopped = { TLSSEP_STATUS_CLOSED, "its program has stopped" };

	(void)unused, (void)events;
	events_forget(CONTEXT_FD);
	for (uint32_t index = 0; index < lane.slots_used; index++) {
		struct connection *connection = lane.connections[index];

		if (holds_up_termination(connection) && connection->tls.is_tied &&
		    connection->transport->calls == &relay_transport_calls)
			connection_cut(connection, &stopped);
	}
}

static void begin_leaving(void)
{
	static struct watch hang_up = { .ready = cut_tied_relays };

	lane.leaving = true;
	if (!events_change(CONTEXT_FD, EPOLLHUP, &hang_up))
		die_errno("the worker cannot wait for its application");
	for (uint32_t index = 0; index < lane.slots_used; index++) {
		struct connection *connection = lane.connections[index];

		if (connection) {
			connection->transport->calls->application_gone(connection);
			lane_schedule(index);
		}
	}
}

/* Lets tlssep_terminate() return once all is sent, and exits once every connection has ended. */
static void continue_leaving(void)
{
	static uint32_t index; /* No connection below this holds up termination. */
	static bool hung_up;

	while (index < lane.slots_used && !holds_up_termination(lane.connections[index]))
		index++;
	if (index == lane.slots_used && !hung_up) {
		shutdown(CONTEXT_FD, SHUT_RDWR);
		hung_up = true;
	}
	if (lane.connection_count == 0)
		_exit(0);
}

static void on_requests(void *unused, uint32_t events)
{
	(void)unused, (void)events;
	if (!serve_requests())
		begin_leaving();
}

static bool look(void *unused)
{
	(void)unused;
	return events_collect(0) || round_has_work();
}

/* A worker with several handshakes is busy, and its machine has better uses for the core. */
static bool flight_is_due(void)
{
	return handshakes_under_way() == 1 && now_ns() - handshakes_last_step_ns() < FLIGHT_NS;
}

/*
 * Spins for a moment where an answer is due. Otherwise we sleep at once, because a stream moves
 * faster in the larger batches that gather meanwhile.
 */
static bool look_briefly(void)
{
	static struct spin flight = { .limit_ns = FLIGHT_NS }, answer = { .limit_ns = SPIN_NS };

	/* The keeper or the resolver is at work, and needs a core more than a spin does. */
	if (tasks_unfinished())
		return false;
	if (flight_is_due())
		return spin_until(&flight, look, NULL);
	return traffic_answer_is_due() && spin_until(&answer, look, NULL);
}

/* The application marks the board and then reads asleep, so we do the two the other way round. */
static void await_events(void)
{
	if (round_has_work()) {
		events_collect(0);
		return;
	}
	if (look_briefly())
		return;
	lane.board->asleep = true;
	events_collect(round_has_work() ? 0 : ms_until(lane.next_timer));
	lane.board->asleep = false;
}

void worker_prepare(void)
{
	struct error error;

	mallopt(M_TRIM_THRESHOLD, 4 * BATCH_SIZE); /* or each connection's end shrinks the heap */
	mallopt(M_MMAP_THRESHOLD, 4 * BATCH_SIZE); /* or each backlog is mapped afresh */
	tzset();
	room_prepare();
	wire_prepare();
	if (!suites_prepare(&error))
		die(error.status, "%s", error.text);
}

void worker_run(void)
{
	static struct watch requests = { .ready = on_requests };

	if (!events_start())
		die_errno("cannot set up the worker");
	set_up_lane_or_die();
	keeper_link_on_order(orders_serve);
	if (!keeper_link_start() || !events_watch(CONTEXT_FD, EPOLLIN, &requests))
		die_errno("cannot set up the worker");
	for (;;) {
		await_events();
		events_dispatch();
		round_serve();
		if (lane.leaving)
			continue_leaving();
	}
}
