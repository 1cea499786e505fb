/* Our half of keeping the notification socket truthful (see protocol.h), and waiting on it. */
#include "lib/internal.h"

#include <poll.h>
#include <sys/socket.h>

tlssep_status_t notify_wait(struct connection *connection, short events, int timeout,
                            int64_t *deadline, const char *what)
{
	/* A worker that turns a connection away says so only by hanging up. */
	if (connection->set || (timeout == 0 && connection->established))
		return TLSSEP_STATUS_AGAIN;
	if (*deadline == 0)
		*deadline = deadline_in(timeout);

	int seen = poll_until(connection->notification, events, *deadline);
	if (seen < 0)
		return report_errno("cannot wait for the decorator");
	if (seen & (POLLHUP | POLLERR | POLLNVAL))
		connection->hung_up = true;
	if (seen)
		return TLSSEP_STATUS_OK;
	return timeout == 0 ? TLSSEP_STATUS_AGAIN
	                    : report(TLSSEP_STATUS_TIMEOUT, "%s timed out", what);
}

void notify_take_tokens(struct connection *connection, int64_t deadline)
{
	char token;

	while (connection->tokens_owed > 0) {
		if (recv(connection->notification, &token, 1, MSG_DONTWAIT) >= 0 ||
		    errno != EAGAIN) {
			connection->tokens_owed--;
			continue;
		}
		if (deadline == 0)
			deadline = deadline_in(TOKEN_PATIENCE);
		if (poll_until(connection->notification, POLLIN, deadline) <= 0)
			return;
	}
}

/*
 * The token follows the publish that ended the last doze, so it is here or on its way. If the
 * worker was stopped in between, we take it in a later read.
 */
void notify_settle(struct connection *connection)
{
	if (!ring_doze(&connection->in) || connection->set)
		return;
	connection->tokens_owed++;
	notify_take_tokens(connection, 0);
}

bool notify_stall(struct connection *connection, enum stall stall)
{
	static const char plug[PLUG_SIZE];

	/* If the worker is gone, the socket is writable and the next call says why. */
	if (!connection->set &&
	    send(connection->notification, plug, sizeof plug, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
	    errno != EPIPE && errno != ECONNRESET)
		return fail_errno(&last_error, "cannot write to the notification socket");
	if (stall != STALL_ROOM)
		connection->slot->out.stall = stall;
	else if (!ring_stall(&connection->out) || connection->slot->write_ended)
		lane_ring(connection->lane, connection->index); /* Only the worker can unplug. */
	return true;
}

bool connection_abandoned(const struct connection *connection)
{
	return connection->hung_up || lane_dead(connection->lane);
}

tlssep_status_t report_abandoned(struct connection *connection)
{
	struct lane *lane = connection->lane;

	if (connection->cancelled)
		return report(TLSSEP_STATUS_CANCELLED, "the program has cancelled the connection");
	if (lane_dead(lane) || poll_until(lane->socket, POLLRDHUP, 0) > 0)
		return lane_report_death(lane);
	if (lane->board->out_of_memory[connection->index / 64] & BIT(connection->index))
		return report(TLSSEP_STATUS_LIMIT,
		              "the decorator is out of memory or address space");
	return report(TLSSEP_STATUS_LIMIT, "the decorator is out of descriptors (RLIMIT_NOFILE)");
}

tlssep_status_t report_end(const struct error *untrusted)
{
	uint32_t status = *(const volatile tlssep_status_t *)&untrusted->status;

	if (status == TLSSEP_STATUS_OK)
		return TLSSEP_STATUS_OK;
	error_import(&last_error, status, untrusted->text, sizeof untrusted->text);
	return last_error.status;
}

/* Like poll_until(). Past the handshake's limit no call would block, whatever the worker does. */
static int await_notification(const struct connection *connection, int wanted, int64_t deadline)
{
	if (!connection->slot->established && connection->handshake_deadline <= deadline) {
		int seen = poll_until(connection->notification, (short)wanted,
		                      connection->handshake_deadline);

		if (seen != 0)
			return seen;
		if (!connection->slot->established)
			return wanted;
	}
	return poll_until(connection->notification, (short)wanted, deadline);
}

/*
 * The handshake's token, and one that came late, make the socket readable with nothing to read.
 * Returns whether there was one of those to take.
 */
static bool clear_false_readiness(struct connection *connection)
{
	unsigned owed = connection->tokens_owed;

	if (!connection->established)
		return connection->slot->established &&
		       connection_establish(connection, 0, &(int64_t){ 0 }) == TLSSEP_STATUS_OK;
	if (owed > 0)
		notify_take_tokens(connection, now_ms());
	return connection->tokens_owed < owed;
}

tlssep_status_t tlssep_wait(tlssep_desc_t *desc, unsigned int events, int timeout,
                            unsigned int *ready)
{
	struct connection *connection = connection_of(desc);
	int wanted = (events & TLSSEP_READ ? POLLIN : 0) | (events & TLSSEP_WRITE ? POLLOUT : 0);

	if (ready)
		*ready = 0;
	if (!connection)
		return last_error.status;
	if (connection->set)
		return report(TLSSEP_STATUS_INVALID,
		              "a connection in a set is waited for with tlssep_set_wait");
	if (events == 0 || events & ~(unsigned)(TLSSEP_READ | TLSSEP_WRITE) || timeout < -1)
		return report(TLSSEP_STATUS_INVALID,
		              "wait takes TLSSEP_READ, TLSSEP_WRITE or both, "
		              "and a timeout of -1 or more");

	int64_t deadline = deadline_in(timeout);
	int seen = await_notification(connection, wanted, deadline);
	while (seen > 0 && seen & POLLIN && clear_false_readiness(connection))
		seen = await_notification(connection, wanted, deadline);
	if (connection->cancelled)
		return report_abandoned(connection);
	if (seen < 0)
		return report_errno("cannot wait for the decorator");
	if (seen == 0)
		return report(TLSSEP_STATUS_TIMEOUT, "the wait timed out");
	if (seen & (POLLHUP | POLLERR))
		seen = wanted;
	if (ready)
		*ready = (seen & POLLIN ? TLSSEP_READ : 0U) | (seen & POLLOUT ? TLSSEP_WRITE : 0U);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_poll(tlssep_desc_t *desc, unsigned int timeout)
{
	return tlssep_wait(desc, TLSSEP_READ, timeout > INT32_MAX ? -1 : (int)timeout, NULL);
}

tlssep_status_t tlssep_settimeout(tlssep_desc_t *desc, unsigned int calls, int timeout)
{
	struct connection *connection = connection_of(desc);

	if (!connection)
		return last_error.status;
	if (calls == 0 || calls & ~(unsigned)ALL_CALLS || timeout < -1)
		return report(TLSSEP_STATUS_INVALID, "a time limit is -1 or more, and applies to "
		                                     "TLSSEP_READ, TLSSEP_WRITE or TLSSEP_CLOSE");
	if (connection->ciphertext >= 0 && timeout != 0)
		return report(TLSSEP_STATUS_INVALID, "a connection with no socket cannot block");
	if (connection->set && timeout != 0)
		return report(TLSSEP_STATUS_INVALID, "a connection in a set cannot block");
	if (calls & TLSSEP_READ)
		connection->read_timeout = timeout;
	if (calls & TLSSEP_WRITE)
		connection->write_timeout = timeout;
	if (calls & TLSSEP_CLOSE)
		connection->close_timeout = timeout;
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_setnonblock(tlssep_desc_t *desc)
{
	return tlssep_settimeout(desc, ALL_CALLS, 0);
}

/* A signal handler may call this, so it keeps errno and the thread's last failure. */
tlssep_status_t tlssep_cancel(tlssep_desc_t *desc)
{
	struct connection *connection = desc ? desc->opaque : NULL;
	int saved = errno;

	if (!connection)
		return TLSSEP_STATUS_INVALID;
	if (!process_is(connection->lane->process))
		return TLSSEP_STATUS_FORKED;
	connection->cancels_under_way++;
	connection->cancelled = true;
	connection->hung_up = true;
	shutdown(connection->notification, SHUT_RDWR); /* Every wait is on this socket. */
	connection->cancels_under_way--;
	errno = saved;
	return TLSSEP_STATUS_OK;
}
