#include "decorator/worker/stream/relay_transport.h"

#include "decorator/worker/stream/ring_transport.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#define FIRST_LOOK_MS 20 /* at a socket that is about to be closed */

/* What we discard of the plain side's output once the peer is gone, before we stop waiting. */
#define DISCARD_MAX ((uint64_t)16 * 1024 * 1024)

struct relay {
	struct transport base;
	struct wire plain;   /* closed once the relay is over */
	struct ring in, out; /* the application's views of the rings */
	bool detached, is_unix;
	bool end_delivered; /* The socket has been given the peer's clean end. */
	uint64_t discarded;
	int64_t idle_timeout; /* or 0 */
	struct progress idle;
};

static struct relay *relay_of(const struct connection *connection)
{
	return (struct relay *)connection->transport;
}

bool relay_transport_is_detached(const struct connection *connection)
{
	return connection->transport->calls == &relay_transport_calls &&
	       relay_of(connection)->detached;
}

static void look_for_idleness(struct connection *connection)
{
	struct relay *relay = relay_of(connection);
	const struct wire *wire = &connection->wire, *plain = &relay->plain;
	uint64_t moved = wire_progress(wire) + wire_progress(plain) + connection->in.position +
	                 plain->received;
	int64_t left = relay->idle_timeout - progress_note(&relay->idle, moved);
	struct error error;

	/* Once the relay is over, the limit applies only to the bytes that the peer has yet to
	 * take. */
	if (connection->released && connection->phase != PHASE_FLUSHING &&
	    !wire_is_delivering(wire))
		return;
	if (left > 0) {
		connection_set_timer(connection, TIMER_RELAY_IDLE,
		                     deadline_in(MIN(left, relay->idle_timeout / 8 + 1)));
		return;
	}
	error_set(&error, TLSSEP_STATUS_TIMEOUT, "nothing moved for %g s (the idle timeout)",
	          (double)relay->idle_timeout / 1000);
	connection_cut(connection, &error);
}

bool relay_transport_take_over(struct connection *connection, int *plain, bool detached,
                               struct error *error)
{
	const struct ring_transport *rings = (struct ring_transport *)connection->transport;
	AUTO_FREE struct relay *relay = calloc(1, sizeof *relay);
	struct ends ends;

	if (!relay)
		return fail_memory(error);
	if (!socket_connected(*plain, &ends, error))
		return false;
	wire_open(&relay->plain, plain, connection->index);
	wire_configure(&relay->plain, true);
	if (!wire_watch(&relay->plain, error)) {
		wire_close(&relay->plain);
		return false;
	}
	relay->base.calls = &relay_transport_calls;
	relay->detached = detached;
	relay->is_unix = ends.local.ss_family == AF_UNIX;
	relay->idle_timeout = (int64_t)MIN(rings->idle_timeout, INT64_MAX / 2);

	/* We go on from where the application stopped in each ring. */
	size_t unread = ring_unconsumed(&connection->in);
	size_t unsent = ring_used(&connection->out);
	relay->in = connection->in;
	relay->in.position -= unread;
	relay->out = connection->out;
	relay->out.position += unsent;

	connection->transport->calls->destroy(connection);
	connection->transport = &TAKE(relay)->base;
	if (relay_of(connection)->idle_timeout > 0)
		look_for_idleness(connection);
	return true;
}

/*
 * Receives from a detached connection's socket, and always leaves one byte unread in it. That byte
 * is the last one that we have passed on, which we only peeked at, so the next call skips it. The
 * library sends the very first.
 */
static size_t receive_leaving_one(struct wire *plain, struct span to)
{
	int waiting = 0;
	char skipped;

	if (ioctl(plain->fd, SIOCINQ, &waiting) < 0 || waiting < 2) {
		plain->readable = false;
		plain->ended = plain->hung_up;
		return 0;
	}
	size_t fresh = (size_t)waiting - 1;
	struct iovec parts[] = { { &skipped, 1 }, { to.data, MIN(fresh, to.size) - 1 } };
	struct msghdr all_but_last = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	ssize_t size = recvmsg(plain->fd, &all_but_last, MSG_DONTWAIT);

	if (size <= 0 || recv(plain->fd, to.data + size - 1, 1, MSG_DONTWAIT | MSG_PEEK) != 1) {
		plain->ended = true;
		plain->receive_errno = EIO;
		return 0;
	}
	plain->received += (size_t)size;
	plain->readable = (size_t)size < fresh || plain->hung_up;
	return (size_t)size;
}

/* A send may meet the reset before a receive does, and then the receive sees a mere end. */
static bool was_reset(const struct relay *relay)
{
	return relay->plain.receive_errno ||
	       (relay->plain.send_errno == ECONNRESET && !relay->detached);
}

/* We take nothing while the peer is behind, so that the socket's own buffer holds the rest. */
static bool can_collect(struct connection *connection)
{
	struct relay *relay = relay_of(connection);

	if (!relay->plain.readable || relay->plain.ended)
		return false;
	if (connection->writing == WRITING_OVER)
		return true;
	return connection->writing == WRITING_OPEN && !connection->wire.backlog &&
	       connection->file.fd < 0 && ring_unconsumed(&relay->out) == 0;
}

/*
 * The peer is gone, but its last bytes may still wait for the plain side, which must not be left
 * blocked in a write. A UNIX socket can make that write fail. TCP cannot, short of a reset.
 */
static void refuse_output(struct relay *relay)
{
	if (relay->is_unix) {
		/* This causes an event of its own, so it must not be repeated at each event. */
		shutdown(relay->plain.fd, SHUT_RD);
		relay->plain.ended = true;
	} else {
		relay->discarded += wire_fill(&relay->plain, BATCH_SIZE);
	}
}

static void collect(struct connection *connection)
{
	struct relay *relay = relay_of(connection);

	if (!can_collect(connection))
		return;
	if (connection->writing == WRITING_OVER) {
		refuse_output(relay);
		return;
	}
	size_t room = ring_room(&relay->out);
	if (room == 0)
		return; /* The application has put a false position in the ring. */
	struct span to = ring_span(&relay->out, 0, MIN(room, BATCH_SIZE));
	if (relay->detached)
		relay->out.position += receive_leaving_one(&relay->plain, to);
	else
		relay->out.position += wire_receive(&relay->plain, to);
	(void)!ring_publish(&relay->out, 0);
	if (relay->plain.ended && !was_reset(relay))
		connection_shut_down(connection);
}

static bool input_is_passed_on(const struct connection *connection)
{
	return relay_of(connection)->in.position == connection->in.position;
}

static void deliver(struct connection *connection)
{
	struct relay *relay = relay_of(connection);
	struct wire *plain = &relay->plain;

	if (connection->released)
		return;
	if (!input_is_passed_on(connection)) {
		(void)!ring_publish(&connection->in, 0);
		for (size_t used = ring_used(&relay->in); used > 0 && !plain->blocked;) {
			struct span span = ring_span(&relay->in, 0, used);
			size_t sent = wire_send(plain, span.data, span.size);

			ring_consume(&relay->in, sent);
			used -= sent;
		}
	}
	if (connection->reading == READING_ENDED && input_is_passed_on(connection) &&
	    !relay->end_delivered) {
		relay->end_delivered = true;
		wire_configure(plain, false);
		shutdown(plain->fd, SHUT_WR);
	}
}

/* Whether the relay has nothing more to carry, in either direction. */
static bool has_run_its_course(const struct connection *connection)
{
	const struct relay *relay = relay_of(connection);
	bool plain_takes_no_more = relay->plain.closed || relay->plain.send_errno;
	bool input_over = connection->reading != READING_OPEN && input_is_passed_on(connection);
	bool output_over = connection->writing != WRITING_OPEN || connection->wire.failed;

	/* A cut stream has to be shown as a reset, which ends the other direction too. */
	if (input_over && connection->reading == READING_CUT)
		return true;
	return (input_over || plain_takes_no_more) && output_over;
}

static bool must_end_now(const struct connection *connection)
{
	const struct relay *relay = relay_of(connection);

	return connection->phase == PHASE_DROPPED || relay->discarded > DISCARD_MAX ||
	       (relay->plain.ended && was_reset(relay));
}

static void end_relay(struct connection *connection)
{
	struct relay *relay = relay_of(connection);

	/* After a clean end, input that is left unread must not turn the close into a reset. */
	if (relay->end_delivered) {
		shutdown(relay->plain.fd, SHUT_RD);
		relay->plain.readable = true;
		relay->plain.ended = false;
		wire_fill(&relay->plain, BATCH_SIZE);
	}
	wire_close(&relay->plain);
	connection_set_timer(connection, TIMER_RELAY_END, NEVER);
	connection_release(connection, NEVER);
}

static bool peer_has_closed(const struct connection *connection)
{
	return connection->wire.hung_up || connection->reading != READING_OPEN;
}

/* No event tells when the other end of a socket has taken bytes, so we have to look. */
static void plan_next_look(struct connection *connection, bool about_to_end)
{
	int64_t wait = STALL_LOOK_MS;

	if (!peer_has_closed(connection) && !relay_of(connection)->plain.hung_up)
		return;
	if (about_to_end && connection->stall.since == 0)
		wait = FIRST_LOOK_MS;
	else if (about_to_end)
		wait = MIN(FIRST_LOOK_MS + (now_ms() - connection->stall.since) / 4, STALL_LOOK_MS);
	else if (connection->timers[TIMER_RELAY_END] != NEVER)
		return;
	connection_set_timer(connection, TIMER_RELAY_END,
	                     MIN(connection->timers[TIMER_RELAY_END], deadline_in(wait)));
}

static bool end_turn(struct connection *connection, bool work_left)
{
	struct relay *relay = relay_of(connection);

	if (connection->released)
		return work_left;
	deliver(connection);
	bool about_to_end = has_run_its_course(connection);
	if (must_end_now(connection) || (about_to_end && !wire_is_delivering(&relay->plain))) {
		end_relay(connection);
		return true;
	}
	plan_next_look(connection, about_to_end);
	return ring_unstall(&relay->in) || can_collect(connection) || work_left;
}

/* Once a side has closed, stall_timeout applies to the bytes that it has sent. */
static void look_at_what_is_left(struct connection *connection)
{
	const struct wire *wire = &connection->wire, *plain = &relay_of(connection)->plain;
	bool left_for_peer = plain->hung_up && (wire->backlog || wire_is_delivering(wire));
	bool left_for_plain = peer_has_closed(connection) &&
	                      (!input_is_passed_on(connection) || wire_is_delivering(plain));

	connection->plain_progress = wire_progress(plain);
	if (left_for_peer || left_for_plain)
		connection_check_stall(connection);
	else
		connection->stall.since = 0;
	if (left_for_peer || left_for_plain || has_run_its_course(connection))
		lane_schedule(connection->index);
}

static void expire(struct connection *connection, enum timer timer)
{
	if (timer == TIMER_RELAY_IDLE)
		look_for_idleness(connection);
	else
		look_at_what_is_left(connection);
}

/* A relay does not need its application. */
static void application_gone(struct connection *connection)
{
	(void)connection;
}

static void destroy(struct connection *connection)
{
	free(TAKE(connection->transport));
}

const struct transport_calls relay_transport_calls = {
	.collect = collect,
	.deliver = deliver,
	.end_turn = end_turn,
	.expire = expire,
	.application_gone = application_gone,
	.destroy = destroy,
};
