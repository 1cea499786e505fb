/*
 * Playing the application's part on the rings, for a plain socket. Until the peer's stream has
 * ended cleanly, closing that socket resets it, so that neither a cut nor our death looks like an
 * end. For TCP that is SO_LINGER. For a detached connection, it is a byte that we leave unread.
 */
#include "decorator/worker/worker.h"

#include "channel/socket.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#define RESET_POLL_MS 50
#define STALL_POLL_MS 1000

bool relay_begin(struct connection *connection, int *plain, struct error *error)
{
	AUTO_FREE struct relay *relay = calloc(1, sizeof *relay);

	if (!relay)
		return fail_memory(error);
	if (!socket_connected(*plain, &(struct ends){ 0 }, error))
		return false;
	wire_configure(*plain, true);
	relay->plain.fd = *plain;
	if (!lane_watch(connection, &relay->plain))
		return fail_errno(error, "cannot watch the socket");
	take_fd(plain);

	size_t unread = RING_SIZE - ring_room(&connection->in),
	       unsent = ring_used(&connection->out);
	relay->in = connection->in;
	relay->in.position -= unread;
	relay->out = connection->out;
	relay->out.position += unsent;
	connection->relay = TAKE(relay);
	return true;
}

/* Takes the byte that was left last time, and all new ones but the last, which it only peeks at. */
static size_t receive_lagging(struct wire *plain, struct span to)
{
	int waiting = 0;

	if (ioctl(plain->fd, SIOCINQ, &waiting) < 0 || waiting < 2) {
		plain->readable = false;
		plain->ended = plain->hung_up;
		return 0;
	}
	size_t fresh = (size_t)waiting - 1;
	struct iovec parts[] = { { &(char){ 0 }, 1 }, { to.data, MIN(fresh, to.size) - 1 } };
	ssize_t size = recvmsg(plain->fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
	                       MSG_DONTWAIT);

	if (size <= 0 || recv(plain->fd, to.data + size - 1, 1, MSG_DONTWAIT | MSG_PEEK) != 1) {
		plain->ended = true;
		plain->receive_errno = EIO;
		return 0;
	}
	plain->readable = (size_t)size < fresh || plain->hung_up;
	return (size_t)size;
}

/* The socket's own buffer holds what the peer is not ready for. */
static bool can_collect(struct connection *connection)
{
	return connection->relay->plain.readable && !connection->relay->plain.ended &&
	       !connection->shut && !connection->write_ended && !connection->wire.backlog &&
	       connection->file < 0 && ring_room(&connection->relay->out) == RING_SIZE;
}

static bool was_reset(const struct connection *connection)
{
	const struct wire *plain = &connection->relay->plain;

	return plain->receive_errno || (plain->send_errno == ECONNRESET && !connection->detached);
}

void relay_collect(struct connection *connection)
{
	struct relay *relay = connection->relay;

	if (!can_collect(connection))
		return;
	struct span span = ring_span(&relay->out, 0, BATCH_SIZE);
	relay->out.position +=
		(connection->detached ? receive_lagging : wire_receive)(&relay->plain, span);
	(void)!ring_publish(&relay->out, 0);
	connection->shut = relay->plain.ended && !was_reset(connection);
}

static void relay_end(struct connection *connection, int64_t close_deadline)
{
	AUTO_FREE struct relay *relay = TAKE(connection->relay);

	if (relay->delivered) {
		shutdown(relay->plain.fd, SHUT_RD);
		relay->plain.readable = true;
		relay->plain.ended = false;
		wire_fill(&relay->plain, BATCH_SIZE);
	}
	wire_close(&relay->plain);
	connection_release(connection, close_deadline);
}

/* A reset discards what TCP has yet to deliver. No event tells when that is nothing, so we poll. */
static bool still_delivering(struct connection *connection)
{
	struct wire *plain = &connection->relay->plain;

	if (plain->broken || socket_option(plain->fd, SO_DOMAIN) == AF_UNIX ||
	    wire_unacknowledged(plain) == 0 || !wire_progressing(plain))
		return false;
	lane_set_deadline(connection, deadline_in(RESET_POLL_MS));
	return true;
}

/* A plain side that has finished is waiting for its close, which has a limit like any other. */
static bool peer_stalled(struct connection *connection)
{
	if (!connection->relay->plain.hung_up || !connection->wire.backlog)
		return false;
	if (connection->deadline == NEVER)
		lane_set_deadline(connection, deadline_in(STALL_POLL_MS));
	return !wire_progressing(&connection->wire);
}

bool relay_deliver(struct connection *connection)
{
	struct relay *relay = connection->relay;
	struct wire *plain = &relay->plain;
	size_t used = ring_used(&relay->in);

	while (used > 0 && !plain->blocked) {
		struct span span = ring_span(&relay->in, 0, used);
		size_t sent = wire_send(plain, span.data, span.size);

		ring_consume(&relay->in, sent);
		used -= sent;
	}
	bool drained = used == 0 && connection->read_ended;
	if (drained && !connection->read_cut && !relay->delivered) {
		relay->delivered = true;
		wire_configure(plain->fd, false);
		shutdown(plain->fd, SHUT_WR);
	}

	if (drained && connection->read_cut && !was_reset(connection) &&
	    still_delivering(connection))
		return can_collect(connection);

	bool nothing_to_deliver = drained || plain->broken || plain->send_errno;
	bool nothing_to_collect = connection->shut || connection->write_ended;
	bool stalled = peer_stalled(connection);
	if (was_reset(connection) || stalled || (drained && connection->read_cut) ||
	    (nothing_to_deliver && nothing_to_collect)) {
		relay_end(connection, stalled ? now_ms() : NEVER);
		return true;
	}
	return ring_unstall(&relay->in) || can_collect(connection);
}
