/* Putting plaintext into the outgoing ring, and the requests that are ordered with it. */
#include "lib/internal.h"

#include "channel/file.h"
#include "channel/spin.h"

#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/uio.h>

#define SMALL_FILE_MAX ((uint64_t)128 * 1024)
#define HOLD_YIELDS 100
#define HOLD_PATIENCE 1000 /* of a write that does not block */

static tlssep_status_t report_shut(void)
{
	return report(TLSSEP_STATUS_CLOSED, "our half of the connection has been shut down");
}

/* Gives the failure that has ended writing, if there is one. */
static tlssep_status_t write_failure(struct connection *connection)
{
	if (connection->slot->write_ended) {
		tlssep_status_t status = report_end(&connection->slot->write_end);

		return status != TLSSEP_STATUS_OK ? status : report_shut();
	}
	if (connection->out.broken)
		return report(TLSSEP_STATUS_DIED, "the worker corrupted the shared memory");
	return connection_abandoned(connection) ? report_abandoned(connection) : TLSSEP_STATUS_OK;
}

/* Waits until no stall is in force. The ring then has room, for we stall whenever we fill it. */
static tlssep_status_t await_writable(struct connection *connection, int64_t *deadline,
                                      const char *what)
{
	int timeout = connection->write_timeout;
	tlssep_status_t status = connection_establish(connection, timeout, deadline);

	while (status == TLSSEP_STATUS_OK) {
		/* A failure ends a stall too, so look for one afterwards. */
		bool stalled = connection->slot->out.stall != STALL_NONE;

		status = write_failure(connection);
		if (status != TLSSEP_STATUS_OK || !stalled)
			break;
		status = notify_wait(connection, POLLOUT, timeout, deadline, what);
	}
	return status;
}

/* The worker holds the ring for one system call, unless it is stopped just then. */
static tlssep_status_t await_hold(struct connection *connection, int64_t *deadline)
{
	int timeout = connection->write_timeout;

	for (unsigned tries = 0; !ring_hold(&connection->out); tries++) {
		if (lane_dead(connection->lane))
			return lane_report_death(connection->lane);
		if (*deadline == 0)
			*deadline = deadline_in(timeout == 0 ? HOLD_PATIENCE : timeout);
		/* The worker ends this stall in its next turn, which wakes the program. */
		if (now_ms() >= *deadline && timeout == 0)
			return notify_stall(connection, STALL_ROOM) ? TLSSEP_STATUS_AGAIN
			                                            : last_error.status;
		if (now_ms() >= *deadline)
			return report(TLSSEP_STATUS_TIMEOUT, "the write timed out");
		if (tries < HOLD_YIELDS)
			sched_yield();
		else
			poll(NULL, 0, 1);
	}
	return TLSSEP_STATUS_OK;
}

static inline tlssep_status_t hold_ring(struct connection *connection, int64_t *deadline)
{
	return ring_hold(&connection->out) ? TLSSEP_STATUS_OK : await_hold(connection, deadline);
}

/* Publishes what has been put into the ring that we hold, and lets it go. */
static bool publish(struct connection *connection, size_t size, size_t room)
{
	struct ring *ring = &connection->out;

	ring->position += size;
	bool dozed = ring_publish(ring, 0);
	ring_let_go(ring);
	if (dozed)
		lane_ring(connection->lane, connection->index);
	return size < room || notify_stall(connection, STALL_ROOM);
}

/* Puts what fits into the ring that we hold, lets it go, and adds the count to *done. */
static bool put(struct connection *connection, const uint8_t *bytes, size_t size, size_t *done)
{
	struct ring *ring = &connection->out;
	size_t room = ring_room(ring);
	size_t taken = MIN(room, size);

	for (size_t copied = 0; copied < taken;) {
		struct span span = ring_span(ring, copied, taken - copied);

		memcpy(span.data, bytes + copied, span.size);
		copied += span.size;
	}
	*done += taken;
	return publish(connection, taken, room);
}

static tlssep_status_t write_bytes(tlssep_desc_t *desc, const void *buf, int buf_size,
                                   int *bytes_written)
{
	struct connection *connection = connection_of(desc);
	tlssep_status_t status;
	int64_t deadline = 0;
	size_t done = 0, size = (size_t)buf_size;

	if (bytes_written)
		*bytes_written = 0;
	if (!connection)
		return last_error.status;
	bool blocking = connection->write_timeout != 0;
	if (buf_size < 0 || (!buf && buf_size > 0))
		return report(TLSSEP_STATUS_INVALID,
		              "a write needs a buffer and a size of 0 or more");
	if (!bytes_written && !blocking)
		return report(TLSSEP_STATUS_INVALID,
		              "a non-blocking write needs a place for the count");
	if (connection->shut)
		return report_shut();

	do {
		status = await_writable(connection, &deadline, "the write");
		if (status != TLSSEP_STATUS_OK || size == 0)
			break;
		status = hold_ring(connection, &deadline);
		if (status == TLSSEP_STATUS_OK &&
		    !put(connection, (const uint8_t *)buf + done, size - done, &done))
			status = last_error.status;
	} while (status == TLSSEP_STATUS_OK && done < size && blocking);
	if (bytes_written)
		*bytes_written = (int)done;
	return status;
}

tlssep_status_t tlssep_write(tlssep_desc_t *desc, const void *buf, int buf_size, int *bytes_written)
{
	return keep_detail(desc, SIDE_WRITE, write_bytes(desc, buf, buf_size, bytes_written));
}

/*
 * Reading a small file into the ring that we hold is cheaper than passing its descriptor. This lets
 * the ring go. If the range does not fit or cannot be read whole, it leaves the file to the worker.
 */
static tlssep_status_t put_small_file(struct connection *connection, int fd,
                                      struct file_request range, bool *ret_taken)
{
	struct ring *ring = &connection->out;
	size_t room = ring_room(ring), size = (size_t)range.length;
	struct span span = ring_span(ring, 0, size);
	struct iovec parts[] = { { span.data, span.size }, { ring->data, size - span.size } };

	*ret_taken = size <= room &&
	             preadv(fd, parts, COUNT(parts), (off_t)range.offset) == (ssize_t)size;
	if (!*ret_taken) {
		ring_let_go(ring);
		return TLSSEP_STATUS_OK;
	}
	return publish(connection, size, room) ? TLSSEP_STATUS_OK : last_error.status;
}

/* The stall keeps later writes out of the ring, so all that is in it precedes the file. */
static bool request_file(struct connection *connection, int fd, struct file_request range,
                         int64_t *deadline)
{
	int timeout = connection->write_timeout;
	struct outgoing request;

	if (*deadline == 0)
		*deadline = deadline_in(timeout);
	code_file_request(request_begin(&request, REQUEST_FILE, connection->index), &range);
	if (!notify_stall(connection, STALL_FILE))
		return false;
	int64_t limit = timeout == 0 ? 0 : MIN(*deadline, deadline_in(HANDSHAKE_TIMEOUT));
	if (lane_send(connection->lane, &request, &fd, 1, limit)) {
		connection->slot->files++;
		return true;
	}
	/* Only the worker can take the plug out, and a stall for room is one that it ends at once.
	 */
	connection->slot->out.stall = STALL_ROOM;
	lane_ring(connection->lane, connection->index);
	return false;
}

static tlssep_status_t send_file(tlssep_desc_t *desc, int file_descriptor, uint64_t offset,
                                 uint64_t length)
{
	struct connection *connection = connection_of(desc);
	int64_t deadline = 0;

	if (!connection)
		return last_error.status;
	if (connection->shut)
		return report_shut();
	/* The worker checks too, but its refusal would cost the connection. */
	if (!file_sendable(file_descriptor, offset, length, &last_error))
		return last_error.status;
	tlssep_status_t status = await_writable(connection, &deadline, "sending the file");
	if (status != TLSSEP_STATUS_OK || length == 0)
		return status;

	struct file_request range = { offset, length };
	if (length <= SMALL_FILE_MAX) {
		bool taken = false;

		status = hold_ring(connection, &deadline);
		if (status == TLSSEP_STATUS_OK)
			status = put_small_file(connection, file_descriptor, range, &taken);
		if (status != TLSSEP_STATUS_OK || taken)
			return status;
	}
	if (!request_file(connection, file_descriptor, range, &deadline))
		return last_error.status;

	/* The range has been taken, whether or not we can wait until it has been read. */
	status = await_writable(connection, &deadline, "sending the file");
	if (status == TLSSEP_STATUS_AGAIN || status == TLSSEP_STATUS_TIMEOUT)
		return TLSSEP_STATUS_OK;
	return status;
}

tlssep_status_t tlssep_sendfile(tlssep_desc_t *desc, int file_descriptor, uint64_t offset,
                                uint64_t length)
{
	return keep_detail(desc, SIDE_WRITE, send_file(desc, file_descriptor, offset, length));
}

static bool is_flushed(void *pointer)
{
	const struct connection *connection = pointer;

	return connection->slot->flushed == connection->out.position;
}

/* The worker is usually done in less time than it takes to sleep and be woken. */
static void watch_flush_briefly(struct connection *connection)
{
	static _Thread_local struct spin spin = { .limit_ns = SPIN_NS };

	if (connection->write_timeout == 0 || connection->slot->out.stall != STALL_NONE ||
	    is_flushed(connection))
		return;
	connection->slot->flushing = true;
	spin_until(&spin, is_flushed, connection);
	connection->slot->flushing = false;
}

static tlssep_status_t flush(tlssep_desc_t *desc)
{
	struct connection *connection = connection_of(desc);
	int64_t deadline = 0;

	if (!connection)
		return last_error.status;
	tlssep_status_t status =
		connection_establish(connection, connection->write_timeout, &deadline);
	if (status == TLSSEP_STATUS_OK)
		status = write_failure(connection);
	if (status != TLSSEP_STATUS_OK)
		return status;

	watch_flush_briefly(connection);

	/* A stall for room becomes one for the flush, and keeps its plug. */
	uint32_t stall = STALL_ROOM;
	bool changed =
		atomic_compare_exchange_strong(&connection->slot->out.stall, &stall, STALL_FLUSH);
	if (stall == STALL_NONE && !is_flushed(connection)) {
		if (!notify_stall(connection, STALL_FLUSH))
			return last_error.status;
		changed = true;
	}
	if (changed)
		lane_ring(connection->lane, connection->index);
	return await_writable(connection, &deadline, "the flush");
}

tlssep_status_t tlssep_flush(tlssep_desc_t *desc)
{
	return keep_detail(desc, SIDE_WRITE, flush(desc));
}

static tlssep_status_t shut_down(tlssep_desc_t *desc)
{
	struct connection *connection = connection_of(desc);

	if (!connection)
		return last_error.status;
	tlssep_status_t status = connection_establish(connection, 0, &(int64_t){ 0 });
	if (status == TLSSEP_STATUS_OK)
		status = write_failure(connection);
	if (status != TLSSEP_STATUS_OK || connection->shut)
		return status;
	connection_ask_to_end(connection, ENDING_SHUT_DOWN);
	connection->shut = true;
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_shutdown(tlssep_desc_t *desc)
{
	return keep_detail(desc, SIDE_WRITE, shut_down(desc));
}
