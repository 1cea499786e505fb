/* Handing a connection's plaintext over to an ordinary socket, which the worker then serves. */
#include "lib/internal.h"

#include "channel/socket.h"

static bool ready_to_relay(tlssep_desc_t *desc)
{
	struct connection *connection = connection_of(desc);

	if (connection && connection->ciphertext >= 0)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "a connection with no socket cannot be detached or relayed");
	if (!connection)
		return false;
	tlssep_status_t status =
		connection_establish(connection, connection->set ? 0 : -1, &(int64_t){ 0 });
	if (status == TLSSEP_STATUS_AGAIN)
		return fail(
			&last_error, TLSSEP_STATUS_INVALID,
			"a connection in a set must finish its handshake before it is handed over");
	return status == TLSSEP_STATUS_OK;
}

static tlssep_status_t request_relay(tlssep_desc_t *desc, int plain, bool detached)
{
	struct connection *connection = desc->opaque;
	int64_t deadline = connection->write_timeout == 0 ? 0 : deadline_in(HANDSHAKE_TIMEOUT);
	struct outgoing request;

	code_relay_request(request_begin(&request, REQUEST_RELAY, connection->index),
	                   &(struct relay_request){ detached });
	if (!lane_send(connection->lane, &request, &plain, 1, deadline))
		return connection_discard(desc);
	connection_free(connection);
	*desc = (tlssep_desc_t){ .notificationfd = -1 };
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_relay(tlssep_desc_t *desc, int file_descriptor)
{
	AUTO_CLOSE int plain = file_descriptor;

	/* From here on, not only once the worker has it, a failure must not look like an end. */
	setsockopt(plain, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
	           sizeof(struct linger));
	/* The worker checks too, but could tell nobody. */
	if (!ready_to_relay(desc) || !socket_connected(plain, &(struct ends){ 0 }, &last_error))
		return connection_discard(desc);
	return request_relay(desc, plain, false);
}

tlssep_status_t tlssep_detach(tlssep_desc_t *desc, int *file_descriptor)
{
	AUTO_CLOSE int ours = -1, theirs = -1;

	if (!file_descriptor) {
		error_set(&last_error, TLSSEP_STATUS_INVALID, "there is no place for the socket");
		return connection_discard(desc);
	}
	*file_descriptor = -1;
	if (!ready_to_relay(desc) || !socket_pair(SOCK_STREAM, &ours, &theirs))
		return connection_discard(desc);
	setsockopt(ours, SOL_SOCKET, SO_SNDBUF, &(int){ RING_SIZE }, sizeof(int));
	setsockopt(theirs, SOL_SOCKET, SO_SNDBUF, &(int){ RING_SIZE }, sizeof(int));

	/* The worker always leaves one byte unread, so that its death is no clean end. */
	if (send(ours, "", 1, MSG_NOSIGNAL) != 1) {
		error_set_errno(&last_error, "cannot write to a socket pair");
		return connection_discard(desc);
	}
	tlssep_status_t status = request_relay(desc, theirs, true);
	if (status == TLSSEP_STATUS_OK)
		*file_descriptor = take_fd(&ours);
	return status;
}
