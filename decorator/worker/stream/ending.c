#include "decorator/worker/stream/ending.h"

/* We do not wait for a peer to close while it sends us this much that nobody reads. */
#define DISCARD_MAX ((uint64_t)1024 * 1024)

static bool all_sent(struct connection *connection)
{
	if (connection->wire.backlog)
		return false;
	if (connection->writing == WRITING_OPEN)
		return ring_used(&connection->out) == 0 && connection->file.fd < 0;
	return connection->writing != WRITING_SHUTTING;
}

/* After its close_notify, the peer sends nothing that could be left unread. */
static bool waits_for_peer_to_close(const struct connection *connection)
{
	return !connection->wire.ended && connection->reading != READING_ENDED &&
	       connection->discarded <= DISCARD_MAX && connection->timers[TIMER_LINGER] != NEVER;
}

static void linger(struct connection *connection)
{
	/* The application is waiting for the result, unless a refusal may still be on its way. */
	if (!connection->tls.may_be_refused)
		connection_end_writing(connection, &no_error);
	if (waits_for_peer_to_close(connection) || wire_is_delivering(&connection->wire))
		return;
	connection_end_writing(connection, &no_error);
	connection_note_delivered(connection);
}

bool ending_advance(struct connection *connection)
{
	struct wire *wire = &connection->wire;

	if (connection->phase != PHASE_FLUSHING && connection->phase != PHASE_LINGERING)
		return false;
	bool discarding = connection->reading != READING_OPEN;

	if (discarding)
		connection->discarded += wire_fill(wire, BATCH_SIZE);
	if (connection->phase == PHASE_FLUSHING && all_sent(connection))
		connection_note_all_sent(connection);
	if (connection->phase == PHASE_LINGERING)
		linger(connection);
	return discarding && wire->readable;
}

static void check_stall(struct connection *connection)
{
	connection_set_timer(connection, TIMER_STALL, deadline_in(STALL_LOOK_MS));
	if (connection->phase == PHASE_FLUSHING || wire_is_delivering(&connection->wire))
		connection_check_stall(connection);
	else
		connection->stall.since = 0;
}

void ending_expire(struct connection *connection, enum timer timer)
{
	static const struct error late = { TLSSEP_STATUS_TIMEOUT,
		                           "closing timed out with bytes still unsent" };

	if (timer == TIMER_STALL)
		check_stall(connection);
	else if (connection->phase == PHASE_FLUSHING)
		connection_give_up(connection, &late);
	else /* All is sent, so the application need not wait any longer for a refusal. */
		connection_end_writing(connection, &no_error);
	lane_schedule(connection->index);
}
