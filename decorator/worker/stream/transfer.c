#include "decorator/worker/stream/transfer.h"

#include "decorator/worker/tls/failure.h"
#include "decorator/worker/tls/handshake.h"
#include "decorator/worker/tls/records.h"

#include <openssl/err.h>
#include <string.h>

/* This bounds the input that a waiting handshake has to keep. */
#define HANDSHAKE_BATCH (2 * RECORD_SIZE)

static uint8_t scratch[4 * RECORD_SIZE];

static void fail_to_send(struct connection *connection, int cause)
{
	struct error error;

	error_set(&error, cause == ENOMEM ? TLSSEP_STATUS_LIMIT : TLSSEP_STATUS_CLOSED,
	          "cannot send to the peer: %s", strerror(cause));
	connection_end_writing(connection, &error);
}

static void note_end_of_input(struct connection *connection)
{
	int cause = connection->wire.receive_errno;
	struct error error;

	error_set(&error, TLSSEP_STATUS_TRUNCATED, "the connection ended %s: %s%s",
	          connection->established ? "without close_notify" : "during the handshake",
	          cause ? strerror(cause) : "the peer closed it",
	          likely_cause_of_end(&connection->tls));
	if (!connection->established) {
		connection_fail(connection, &error);
	} else if (cause) {
		/* A writer learns the same of a reset, whether a send or a receive met it first. */
		fail_to_send(connection, cause);
		connection_fail(connection, &error);
	} else {
		/* A peer that has only stopped sending may still be reading. */
		connection_end_reading(connection, &error);
	}
}

static void open_for_data(struct connection *connection)
{
	struct error error;

	connection_establish(connection);
	wire_flush(&connection->wire);
	connection->transport->calls->deliver(connection);
	if (!handshake_send_ticket(&connection->tls, &error))
		connection_fail(connection, &error);
}

static void end_explained(struct connection *connection)
{
	static const struct error no_data = { TLSSEP_STATUS_CLOSED,
		                              "a TLSSEP_EXPLAIN connection carries no data" };

	connection_establish(connection);
	(void)!tls_write_close_notify(&connection->tls, &(struct error){ 0 });
	connection_end_writing(connection, &no_error);
	connection_fail(connection, &no_data);
}

static void suspend(struct connection *connection)
{
	struct error error;

	connection_set_timer(connection, TIMER_TASK, connection->tls.task.deadline);
	if (!wire_keep_input(&connection->wire, &error))
		connection_fail(connection, &error);
}

static void advance_handshake(struct connection *connection)
{
	struct error error;

	switch (handshake_advance(&connection->tls, &error)) {
	case HANDSHAKE_WANTS_INPUT:
		break;
	case HANDSHAKE_WAITING:
		suspend(connection);
		break;
	case HANDSHAKE_FAILED:
		connection_fail(connection, &error);
		break;
	case HANDSHAKE_DONE:
		if (connection->phase == PHASE_HANDSHAKE)
			open_for_data(connection);
		break;
	case HANDSHAKE_EXPLAINED:
		end_explained(connection);
		break;
	}
}

/* While a handshake step is waiting, it is inside OpenSSL, and nothing else may enter. */
static bool is_suspended(const struct connection *connection)
{
	return task_unfinished(&connection->tls.task);
}

static bool can_decrypt(const struct connection *connection)
{
	return connection->established && connection->reading == READING_OPEN &&
	       !is_suspended(connection) &&
	       (wire_has_input(&connection->wire) || tls_has_plaintext(&connection->tls));
}

/* A released connection still decrypts, to find an alert or the peer's close_notify. */
static void decrypt(struct connection *connection, size_t room)
{
	struct ring *ring = &connection->in;
	struct error error;

	ERR_clear_error();
	while (can_decrypt(connection)) {
		struct span to = ring_span(ring, 0, room);
		size_t size;

		if (connection->released)
			to = (struct span){ scratch, sizeof scratch };
		switch (tls_read(&connection->tls, to, &size, &error)) {
		case READ_DATA:
			if (connection->released) {
				connection->discarded += size;
			} else {
				ring->position += size;
				room -= size;
			}
			break;
		case READ_WANTS_INPUT:
			return;
		case READ_WANTS_HANDSHAKE:
			advance_handshake(connection);
			break;
		case READ_CLOSE_NOTIFY:
			connection_end_reading(connection, &no_error);
			break;
		case READ_FAILED:
			connection_fail(connection, &error);
			break;
		}
	}
}

/*
 * We receive only as much as is sure to fit in the ring, beside the one partial record that OpenSSL
 * may hold. So it always takes the whole batch, and no connection needs a buffer of its own.
 */
static size_t batch_limit(const struct connection *connection, size_t room)
{
	if (connection->phase == PHASE_HANDSHAKE)
		return HANDSHAKE_BATCH;
	if (room < 2 * RECORD_SIZE)
		return 0;
	return MIN(room - RECORD_SIZE - 1, BATCH_SIZE);
}

bool transfer_in(struct connection *connection)
{
	struct wire *wire = &connection->wire;

	if (connection->reading != READING_OPEN || connection->tls.task.waiting)
		return false;
	/* The first step of a handshake, and one that has been woken, need no input. */
	bool step_due = !connection->tls.ssl || is_suspended(connection);
	if (!step_due && !wire->readable)
		return false;

	size_t room = connection->released ? RING_SIZE : ring_room(&connection->in);
	size_t limit = batch_limit(connection, room);
	if (limit == 0 && !step_due)
		return !ring_stall(&connection->in);
	wire_fill(wire, limit);

	if (connection->phase == PHASE_HANDSHAKE || step_due)
		advance_handshake(connection);
	decrypt(connection, room);
	if (is_suspended(connection))
		return false;
	if (wire->ended && connection->reading == READING_OPEN)
		note_end_of_input(connection);
	return wire->readable;
}

static bool encrypt_span(struct connection *connection, struct span span)
{
	struct error error;

	if (tls_write(&connection->tls, span, &error))
		return true;
	connection_fail(connection, &error);
	return false;
}

static void send_ring(struct connection *connection, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct span span = ring_span(&connection->out, done, size - done);

		if (!encrypt_span(connection, span))
			return;
		done += span.size;
	}
	ring_consume(&connection->out, size);
}

static void send_file(struct connection *connection, size_t limit)
{
	struct outgoing_file *file = &connection->file;
	struct error error;

	while (limit >= RECORD_SIZE && file->fd >= 0) {
		size_t piece = MIN(sizeof scratch, limit - limit % RECORD_SIZE);
		ssize_t size =
			pread(file->fd, scratch, MIN(piece, file->left), (off_t)file->offset);

		if (size <= 0) {
			error_set(&error, TLSSEP_STATUS_FILE, "cannot read the file to send: %s",
			          size < 0 ? strerror(errno) : "it has shrunk");
			connection_fail(connection, &error);
			return;
		}
		if (!encrypt_span(connection, (struct span){ scratch, (size_t)size }))
			return;
		limit -= (size_t)size;
		file->offset += (uint64_t)size;
		file->left -= (uint64_t)size;
		if (file->left == 0)
			lane_close_descriptor(&file->fd);
	}
}

static void send_batch(struct connection *connection)
{
	size_t used = ring_used(&connection->out);
	/* This bounds the backlog of a peer that does not read. */
	size_t limit = connection->traffic.out.granted ? BATCH_SIZE : SMALL_OUT_SIZE;

	if (connection->wire.send_errno || (used == 0 && connection->file.fd < 0))
		return;
	ERR_clear_error();
	send_ring(connection, MIN(used, limit));
	if (used < limit)
		send_file(connection, limit - used);
	wire_flush(&connection->wire);
}

/* The cause of a failed send may be an alert that is waiting to be read. */
static void note_send_failure(struct connection *connection)
{
	connection->wire.readable = true;
	transfer_in(connection);
	fail_to_send(connection, connection->wire.send_errno);
}

/* It is sent alone, and a failure to send it is ignored: a peer that has gone has missed nothing.
 */
static void send_close_notify(struct connection *connection)
{
	struct error error;

	connection->writing = WRITING_SHUT;
	if (!tls_write_close_notify(&connection->tls, &error))
		connection_fail(connection, &error);
}

static bool can_encrypt(const struct connection *connection)
{
	if (!connection->established || is_suspended(connection))
		return false;
	if (connection->writing != WRITING_OPEN && connection->writing != WRITING_SHUTTING)
		return false;
	/* The rest of the peer's message will bring another turn. */
	return connection->reading != READING_OPEN || !tls_is_mid_message(&connection->tls);
}

bool transfer_out(struct connection *connection)
{
	struct wire *wire = &connection->wire;

	if (!can_encrypt(connection))
		return false;
	if (wire->backlog)
		wire_flush(wire);
	if (!wire->backlog)
		send_batch(connection);

	if (connection->writing == WRITING_OVER || wire->backlog)
		return false;
	if (wire->send_errno) {
		note_send_failure(connection);
		return true;
	}
	if (connection->file.fd >= 0 || ring_used(&connection->out) > 0)
		return true;
	if (connection->writing == WRITING_SHUTTING) {
		send_close_notify(connection);
		return false;
	}
	/* Dozing fails if the application has written more meanwhile. */
	return !ring_doze(&connection->out) && ring_used(&connection->out) > 0;
}
