/* The end of a connection. */
#include "lib/internal.h"

void connection_ask_to_end(struct connection *connection, uint32_t ending)
{
	connection->slot->ending |= ending;
	lane_ring(connection->lane, connection->index);
}

/*
 * A close waits to report unsent bytes, or a TLS 1.3 server's late refusal of our certificate.
 * Neither can come once all has reached the socket and the peer has sent us data.
 */
static bool is_settled(const struct connection *connection)
{
	return connection->in.position > 0 && connection->slot->out.stall == STALL_NONE &&
	       connection->slot->flushed == connection->out.position;
}

static tlssep_status_t close_connection(struct connection *connection, bool clean)
{
	struct slot *slot = connection->slot;
	int timeout = connection->close_timeout;
	bool established = slot->established && !connection->timed_out;
	bool waits = timeout != 0 && !is_settled(connection);
	tlssep_status_t status = TLSSEP_STATUS_OK;

	slot->close_timeout = timeout > 0 ? (uint32_t)timeout : 0;
	if (connection->cancelled) {
		connection_ask_to_end(connection, ENDING_CLOSE);
		return TLSSEP_STATUS_OK;
	}
	connection_ask_to_end(connection, clean ? ENDING_SHUT_DOWN | ENDING_CLOSE : ENDING_CLOSE);
	if (!established)
		return TLSSEP_STATUS_OK;

	/* The worker hangs up the notification socket once it knows how the stream ended. */
	if (waits && !slot->write_ended)
		status = notify_wait(connection, 0, timeout, &(int64_t){ 0 }, "closing");
	bool abandoned = connection_abandoned(connection);
	if (slot->write_ended)
		return report_end(&slot->write_end);
	return abandoned ? report_abandoned(connection) : status;
}

static tlssep_status_t close_descriptor(tlssep_desc_t *desc, bool clean)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	if (!desc)
		return report(TLSSEP_STATUS_INVALID, "the descriptor is NULL");
	struct connection *connection = TAKE(desc->opaque);
	desc->notificationfd = -1;
	if (connection && process_is(connection->lane->process))
		status = close_connection(connection, clean);
	connection_free(connection);
	return status;
}

tlssep_status_t tlssep_close(tlssep_desc_t *desc)
{
	return close_descriptor(desc, true);
}

tlssep_status_t connection_discard(tlssep_desc_t *desc)
{
	struct error cause = last_error;

	close_descriptor(desc, false);
	last_error = cause;
	return cause.status;
}
