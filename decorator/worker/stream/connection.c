#include "decorator/worker/stream/connection.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/tls/handshake.h"

#include <sys/socket.h>

#define LINGER_MS 2000

const struct error no_error = { .status = TLSSEP_STATUS_OK };
static const struct error closed = { TLSSEP_STATUS_CLOSED, "the connection has been closed" };

struct connection *connection_new(uint32_t index, int *socket)
{
	struct slot *slot = lane_map_slot(index);
	struct connection *connection = slot ? malloc(sizeof *connection) : NULL;

	if (!connection)
		return NULL;
	*connection = (struct connection){
		.index = index,
		.phase = PHASE_HANDSHAKE,
		.slot = slot,
		.in = incoming_ring(slot),
		.out = outgoing_ring(slot),
		.file.fd = -1,
		.began = now_ms(),
		.next_timer = NEVER,
	};
	connection->in.withheld = true;
	for (enum timer timer = 0; timer < TIMER_COUNT; timer++)
		connection->timers[timer] = NEVER;
	wire_open(&connection->wire, socket, index);
	connection->wire.obeys_flush = true;
	lane.connections[index] = connection;
	lane.connection_count++;
	return connection;
}

void connection_free(struct connection *connection)
{
	lane.connections[connection->index] = NULL;
	lane.connection_count--;
	lane_free_slot(connection->index);
	free(connection);
}

void connection_set_timer(struct connection *connection, enum timer timer, int64_t deadline)
{
	connection->timers[timer] = deadline;
	connection->next_timer = MIN(connection->next_timer, deadline);
	lane.next_timer = MIN(lane.next_timer, deadline);
}

void connection_end_reading(struct connection *connection, const struct error *result)
{
	if (connection->reading != READING_OPEN)
		return;
	connection->reading = result->status == TLSSEP_STATUS_OK ? READING_ENDED : READING_CUT;
	connection->slot->read_end = *result;
	connection->tls.may_be_refused = false;
}

void connection_end_writing(struct connection *connection, const struct error *result)
{
	if (connection->writing == WRITING_OVER)
		return;
	connection->writing = WRITING_OVER;
	connection->slot->write_end = *result;
	lane_close_descriptor(&connection->file.fd);
}

void connection_shut_down(struct connection *connection)
{
	if (connection->writing == WRITING_OPEN)
		connection->writing = WRITING_SHUTTING;
}

static void stop_timer(struct connection *connection, enum timer timer)
{
	connection->timers[timer] = NEVER;
}

static void leave_phase(struct connection *connection)
{
	switch (connection->phase) {
	case PHASE_HANDSHAKE:
		stop_timer(connection, TIMER_HANDSHAKE);
		stop_timer(connection, TIMER_TASK);
		break;
	case PHASE_OPEN:
		stop_timer(connection, TIMER_TRIM);
		break;
	default:
		break;
	}
}

static void close_socket(struct connection *connection)
{
	connection_end_writing(connection, &closed);
	connection_end_reading(connection, &closed);
	tls_end(&connection->tls);
	wire_close(&connection->wire);
	stop_timer(connection, TIMER_CLOSE);
	stop_timer(connection, TIMER_LINGER);
	stop_timer(connection, TIMER_STALL);
	connection->stall.since = 0;
}

/*
 * Closing a socket with input unread would reset it, and lose what the kernel has yet to deliver.
 * That is why we first only shut it down, and linger.
 */
static void enter_phase(struct connection *connection)
{
	switch (connection->phase) {
	case PHASE_FLUSHING:
		connection_set_timer(connection, TIMER_STALL, deadline_in(STALL_LOOK_MS));
		break;
	case PHASE_LINGERING:
		shutdown(connection->wire.fd, SHUT_WR);
		connection_set_timer(connection, TIMER_LINGER, deadline_in(LINGER_MS));
		break;
	case PHASE_CLOSED:
		close_socket(connection);
		break;
	case PHASE_DROPPED:
		/* Someone else may hold the socket too, so closing it might not end it. */
		if (connection->wire.fd >= 0)
			shutdown(connection->wire.fd, SHUT_RDWR);
		close_socket(connection);
		break;
	default:
		break;
	}
}

static void apply(struct connection *connection, enum event event)
{
	enum phase next = phase_after(connection->phase, event);

	if (!next)
		die(TLSSEP_STATUS_DIED, "a connection met event %d in phase %d", event,
		    connection->phase);
	if (next == connection->phase)
		return;
	leave_phase(connection);
	connection->phase = next;
	enter_phase(connection);
}

void connection_establish(struct connection *connection)
{
	connection->established = true;
	connection->wire.obeys_flush = false;
	apply(connection, EVENT_ESTABLISHED);
}

/* Any alert that OpenSSL has written is still sent. */
static void end_tls(struct connection *connection, const struct error *error)
{
	handshake_report_failure(&connection->tls, error);
	connection_end_writing(connection, error);
	connection_end_reading(connection, error);
	tls_end(&connection->tls);
	lane_schedule(connection->index);
}

void connection_fail(struct connection *connection, const struct error *error)
{
	end_tls(connection, error);
	apply(connection, EVENT_TLS_FAILED);
}

void connection_release(struct connection *connection, int64_t close_deadline)
{
	connection->released = true;
	apply(connection, EVENT_RELEASED);
	if (connection_has_socket(connection))
		connection_set_timer(connection, TIMER_CLOSE, close_deadline);
}

void connection_note_all_sent(struct connection *connection)
{
	apply(connection, EVENT_ALL_SENT);
}

void connection_note_delivered(struct connection *connection)
{
	apply(connection, EVENT_DELIVERED);
}

void connection_give_up(struct connection *connection, const struct error *error)
{
	end_tls(connection, error);
	apply(connection, EVENT_GIVEN_UP);
}

void connection_cut(struct connection *connection, const struct error *error)
{
	struct endpoint peer = wire_peer(&connection->wire);

	/* A handshake that fails is logged anyway. */
	if (connection->established)
		ask_log(LOG_WARNING, "cut the connection with %s: %s",
		        peer.text[0] ? peer.text : "a peer", error->text);
	connection_give_up(connection, error);
}

int64_t progress_note(struct progress *progress, uint64_t count)
{
	int64_t now = now_ms();

	if (progress->since == 0 || count != progress->count)
		*progress = (struct progress){ count, now };
	return now - progress->since;
}

/* A failed handshake has no stall_timeout. Only an alert is left then, and it gets a second. */
void connection_check_stall(struct connection *connection)
{
	uint64_t taken = wire_progress(&connection->wire) + connection->plain_progress;
	uint32_t seconds = connection->tls.stall_timeout;
	int64_t stalled = progress_note(&connection->stall, taken);
	struct error late;

	if (stalled < MAX((int64_t)seconds * 1000, STALL_LOOK_MS))
		return;
	error_set(&late, TLSSEP_STATUS_TIMEOUT,
	          "closing timed out with bytes still unsent: none was taken for %u seconds "
	          "(stall_timeout)",
	          seconds);
	connection_cut(connection, &late);
}
