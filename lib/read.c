/* Taking plaintext from the incoming ring. */
#include "lib/internal.h"

#include "channel/spin.h"

#include <poll.h>
#include <string.h>

static bool has_arrived(void *ring)
{
	return ring_used(ring) > 0 || ((struct ring *)ring)->ended;
}

/* What arrives meanwhile, if we will take it all, never touches the notification socket. */
static void watch_briefly(struct ring *ring, size_t appetite)
{
	static _Thread_local struct spin spin = { .limit_ns = SPIN_NS };

	if (appetite > 0)
		ring_watch(ring, appetite);
	spin_until(&spin, has_arrived, ring);
	ring_unwatch(ring);
}

/*
 * Waits for data or the end. At a clean end, *ret_used is 0. appetite is how many bytes the caller
 * will take out of the ring, which is 0 for a peek.
 */
static tlssep_status_t await_data(struct connection *connection, size_t appetite, size_t *ret_used)
{
	int timeout = connection->read_timeout;
	int64_t deadline = 0;
	tlssep_status_t status = connection_establish(connection, timeout, &deadline);
	bool may_spin = timeout != 0;

	while (status == TLSSEP_STATUS_OK) {
		/* Looked at first, so that what a worker published before it died still counts. */
		bool abandoned = connection_abandoned(connection);

		*ret_used = ring_used(&connection->in);
		if (*ret_used > 0)
			break;
		if (connection->in.broken)
			return report(TLSSEP_STATUS_DIED, "the worker corrupted the shared memory");
		if (connection->in.ended)
			return report_end(&connection->slot->read_end);
		if (abandoned)
			return report_abandoned(connection);
		if (connection->tokens_owed > 0)
			notify_take_tokens(connection, now_ms());
		if (may_spin)
			watch_briefly(&connection->in, appetite);
		else
			status = notify_wait(connection, POLLIN, timeout, &deadline, "the read");
		may_spin = false;
	}
	return status;
}

static tlssep_status_t receive(tlssep_desc_t *desc, uint8_t *buf, int buf_size, int *num_read,
                               bool consume)
{
	struct connection *connection = connection_of(desc);
	size_t used = 0;

	if (num_read)
		*num_read = 0;
	if (!connection)
		return last_error.status;
	if ((!buf && consume) || buf_size <= 0 || !num_read)
		return report(
			TLSSEP_STATUS_INVALID,
			"a read needs a buffer of at least one byte, and a place for the count");
	tlssep_status_t status = await_data(connection, consume ? (size_t)buf_size : 0, &used);
	if (status != TLSSEP_STATUS_OK || used == 0)
		return status;

	size_t size = MIN(used, (size_t)buf_size);
	for (size_t done = 0; buf && done < size;) {
		struct span span = ring_span(&connection->in, done, size - done);

		memcpy(buf + done, span.data, span.size);
		done += span.size;
	}
	*num_read = (int)size;
	if (!consume)
		return TLSSEP_STATUS_OK;

	ring_consume(&connection->in, size);
	if (ring_unstall(&connection->in))
		lane_ring(connection->lane, connection->index);
	if (size == used)
		notify_settle(connection);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_read(tlssep_desc_t *desc, void *buf, int buf_size, int *num_read)
{
	return keep_detail(desc, SIDE_READ, receive(desc, buf, buf_size, num_read, true));
}

tlssep_status_t tlssep_peek(tlssep_desc_t *desc, void *buf, int buf_size, int *num_read)
{
	return keep_detail(desc, SIDE_READ, receive(desc, buf, buf_size, num_read, false));
}
