/*
 * The life of a connection. Its two directions end separately, each with a result for the
 * application. The socket outlives both: closing it with input unread would reset the connection
 * and lose what the kernel has not delivered, so we shut it down and drain it first.
 */
#include "decorator/worker/worker.h"

#include "channel/socket.h"

#include <sys/mman.h>

#define LINGER_MS 2000 /* for the peer to close, once it has all our bytes */

#define DRAIN_MAX ((uint64_t)1024 * 1024)
#define IDLE_MS 1000     /* until empty rings give their pages back */
#define LIGHT_BYTES 4096 /* of each ring, which are not worth giving back */
#define WARM_SLOTS 8     /* the first, which keep their pages for the next connection */

static const struct error success = { .status = TLSSEP_STATUS_OK };
static const struct error closed = { TLSSEP_STATUS_CLOSED, "the connection has been closed" };

void connection_hang_up(struct connection *connection)
{
	if (connection->notification >= 0)
		shutdown(connection->notification, SHUT_RDWR); /* A forked child may hold it too. */
	close_fd(&connection->notification);
}

/* The application may be filling fed at any time before it closes. */
static void give_pages_back(struct connection *connection)
{
	madvise(connection->slot->in_data, 2 * RING_SIZE + (connection->released ? FED_MAX : 0),
	        MADV_REMOVE);
	lane.heavy[connection->index] = false;
}

static bool is_open(const struct connection *connection)
{
	return connection->established && connection->ssl && !connection->released;
}

static void note_ring_use(struct connection *connection)
{
	const struct ring *in = &connection->in, *out = &connection->out;
	bool received = in->position != connection->moved_in,
	     sent = out->position != connection->moved_out;
	bool *heavy = &lane.heavy[connection->index];

	if (received || sent) {
		*heavy |= MAX(in->position - in->base, out->position - out->base) > LIGHT_BYTES;
		lane.conversing = connection->sent_last ? received : sent;
		connection->sent_last = sent;
		connection->busy = true;
		connection->moved_in = in->position;
		connection->moved_out = out->position;
	}
	if (*heavy && connection->deadline == NEVER && is_open(connection))
		lane_set_deadline(connection, deadline_in(IDLE_MS));
}

static void trim_if_idle(struct connection *connection)
{
	bool busy = connection->busy;

	connection->busy = false;
	if (!busy && ring_hold(&connection->out)) {
		if (ring_used(&connection->out) == 0 && ring_room(&connection->in) == RING_SIZE)
			give_pages_back(connection);
		ring_let_go(&connection->out);
	}
	lane_set_deadline(connection, lane.heavy[connection->index] ? deadline_in(IDLE_MS) : NEVER);
}

static void connection_free(struct connection *connection)
{
	connection_hang_up(connection);
	if ((lane.heavy[connection->index] || connection->wire.fed.data) &&
	    connection->index >= WARM_SLOTS && !lane.leaving)
		give_pages_back(connection);
	lane_free_slot(connection->index);
	free(connection);
}

void connection_unstall(struct connection *connection)
{
	struct slot *slot = connection->slot;
	uint32_t stall = STALL_FLUSH;
	char plug[PLUG_SIZE];
	bool due;

	if (connection->write_ended) {
		due = slot->out.stall != STALL_NONE &&
		      atomic_exchange(&slot->out.stall, STALL_NONE);
	} else if (!connection->established) {
		due = false;
	} else {
		bool sent = !connection->wire.backlog && connection->file < 0;

		if (sent)
			atomic_store_explicit(&slot->flushed, connection->out.position,
			                      memory_order_release);
		due = ring_unstall(&connection->out) ||
		      (sent && slot->out.stall == stall && ring_used(&connection->out) == 0 &&
		       atomic_compare_exchange_strong(&slot->out.stall, &stall, STALL_NONE));
	}
	if (due)
		recv(connection->notification, plug, sizeof plug, MSG_DONTWAIT);
}

void connection_publish(struct connection *connection)
{
	connection->unpublished = false;
	if (!connection->read_ended && ring_publish_watched(&connection->in))
		return;
	if (ring_publish(&connection->in, connection->read_ended ? RING_ENDED : 0) &&
	    connection->notification >= 0)
		send(connection->notification, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void connection_end_read(struct connection *connection, const struct error *error)
{
	if (connection->read_ended)
		return;
	connection->read_ended = true;
	connection->read_cut = error->status != TLSSEP_STATUS_OK;
	connection->unconfirmed = false;
	connection->slot->read_end = *error;
	connection_publish(connection);
}

void connection_end_write(struct connection *connection, const struct error *error)
{
	if (connection->write_ended)
		return;
	connection->write_ended = true;
	close_fd(&connection->file);
	connection->slot->write_end = *error;
	connection->slot->write_ended = true;
	connection_unstall(connection);
}

static void linger(struct connection *connection)
{
	lane_set_deadline(connection, MIN(deadline_in(LINGER_MS), connection->close_deadline));
}

static void begin_ending(struct connection *connection)
{
	connection->wire.progress_time = now_ms();
	linger(connection);
}

static void end_tls(struct connection *connection, const struct error *error)
{
	connection_end_write(connection, error);
	connection_end_read(connection, error);
	SSL_free(TAKE(connection->ssl));
	handshake_free(connection);
}

const char *connection_peer(const struct connection *connection)
{
	const struct handshake *handshake = connection->handshake;

	if (handshake && handshake->remote[0])
		return handshake->remote;
	return handshake && handshake->host.name[0] ? handshake->host.name : "a peer";
}

/* Any alert that OpenSSL has written is still sent. */
void connection_fail(struct connection *connection, const struct error *error)
{
	const struct handshake *handshake = connection->handshake;

	if (!connection->ssl && !handshake)
		return;
	if (handshake && handshake->explanation)
		facts_publish_refusal(connection);
	else if (handshake && error->status != TLSSEP_STATUS_TRUNCATED)
		ask_log(LOG_INFO, "handshake with %s failed: %s", connection_peer(connection),
		        error->text);
	end_tls(connection, error);
	begin_ending(connection);
}

/* Gives up the socket, with no more to say on it. */
static void drop(struct connection *connection, const struct error *error)
{
	connection_end_write(connection, error);
	end_tls(connection, &closed);
	if (connection->wire.fd >= 0 && !connection->finished)
		shutdown(connection->wire.fd, SHUT_RDWR); /* Someone else may hold it too. */
	wire_close(&connection->wire);
	connection->finished = true;
	connection->deadline = NEVER;
}

bool connection_open(uint32_t index, int *network, int *notification,
                     const struct open_request *untrusted)
{
	struct slot *slot = lane_map(index);
	struct connection *connection = slot ? malloc(sizeof *connection) : NULL;
	struct error error;

	if (!connection)
		return false;
	*connection = (struct connection){
		.index = index,
		.slot = slot,
		.in = { .shared = &slot->in, .data = slot->in_data },
		.out = { .shared = &slot->out, .data = slot->out_data },
		.wire = { .fd = take_fd(network), .readable = untrusted->flags & TLSSEP_SERVER },
		.notification = take_fd(notification),
		.file = -1,
		.close_deadline = NEVER,
	};
	lane.connections[index] = connection;
	lane_set_deadline(connection, deadline_in(untrusted->timeout));
	lane_schedule(connection);

	if (handshake_begin(connection, untrusted, &error) &&
	    (lane_watch(connection, &connection->wire) ||
	     fail_errno(&error, "cannot watch the socket")))
		return true;
	connection_fail(connection, &error);
	/* What is no connection of ours, such as a listener, must not be shut down. */
	connection->finished =
		!socket_connected(connection->wire.fd, &(struct ends){ 0 }, &(struct error){ 0 });
	drop(connection, &error);
	return true;
}

void connection_release(struct connection *connection, int64_t close_deadline)
{
	connection->released = true;
	connection->close_deadline = close_deadline;
	if (connection->handshake)
		drop(connection, &closed);
	if (connection->wire.fd >= 0)
		begin_ending(connection);
	lane_schedule(connection);
}

static bool all_sent(struct connection *connection)
{
	return !connection->wire.backlog &&
	       (connection->write_ended ||
	        (connection->shut ? connection->notified
	                          : ring_used(&connection->out) == 0 && connection->file < 0));
}

/* Returns whether there may be more input to discard. */
static bool wind_down(struct connection *connection)
{
	struct wire *wire = &connection->wire;

	if (connection->read_ended)
		connection->drained += wire_fill(wire, BATCH_SIZE);
	if (!connection->finished && all_sent(connection)) {
		shutdown(wire->fd, SHUT_WR);
		connection->finished = true;
		begin_ending(connection);
	}
	if (!connection->finished)
		return connection->read_ended && wire->readable;
	if (!connection->unconfirmed)
		connection_end_write(connection, &success);

	/* After its close_notify, the peer sends nothing that could be left unread. */
	bool peer_done = wire->ended || (connection->ssl &&
	                                 SSL_get_shutdown(connection->ssl) & SSL_RECEIVED_SHUTDOWN);
	if (peer_done || (connection->drained > DRAIN_MAX && wire_unacknowledged(wire) == 0))
		drop(connection, &success);
	return wire->fd >= 0 && connection->read_ended && wire->readable;
}

bool connection_serve(struct connection *connection)
{
	bool more = false;

	wire_begin_turn(&connection->wire);
	if (connection->relay)
		relay_collect(connection);

	if (connection->ssl)
		more = transfer_in(connection);
	if (connection->ssl)
		more |= transfer_out(connection);
	wire_flush(&connection->wire);
	if (connection->relay)
		more |= relay_deliver(connection);
	if (connection->in.broken || connection->out.broken)
		die_lied_to("a ring's position is out of range");
	connection_unstall(connection);
	note_ring_use(connection);

	if (connection->wire.fd >= 0 && (connection->released || !connection->ssl))
		more |= wind_down(connection);
	if (connection->released && connection->write_ended)
		connection_hang_up(connection);
	if (connection->released && connection->wire.fd < 0) {
		connection_free(connection);
		return false;
	}
	return more;
}

void connection_expire(struct connection *connection)
{
	struct error late;

	lane_schedule(connection);
	if (is_open(connection) || connection->wire.fd < 0) {
		trim_if_idle(connection);
		return;
	}
	if (connection->handshake && connection->deadline < connection->handshake->deadline) {
		tlsa_give_up(connection);
		return;
	}
	if (connection->handshake) {
		error_set(&late, TLSSEP_STATUS_TIMEOUT, "the handshake timed out");
		connection_fail(connection, &late);
		drop(connection, &late);
	} else if (connection->finished) {
		/* The application's time limit was for sending, and that is done. */
		bool lingered = connection->deadline != connection->close_deadline;

		connection->close_deadline = NEVER;
		connection_end_write(connection, &success);
		if (lingered && (wire_unacknowledged(&connection->wire) == 0 ||
		                 !wire_progressing(&connection->wire)))
			drop(connection, &success);
	} else if (now_ms() >= connection->close_deadline || !wire_progressing(&connection->wire)) {
		error_set(&late, TLSSEP_STATUS_TIMEOUT,
		          "closing timed out with bytes still unsent");
		drop(connection, &late);
	}
	if (connection->wire.fd >= 0)
		linger(connection);
}
