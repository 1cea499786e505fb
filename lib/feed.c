/*
 * Connections with no socket. The worker is given one end of a socket pair for its network and
 * treats it like any other; this file works the other end in step with the program.
 */
#include "lib/internal.h"

#include <poll.h>
#include <sys/socket.h>

/* Returns once the worker can do no more. It cannot wait for a TLSA look-up, so we do. */
static bool request_sync(struct connection *connection, bool *ret_unfinished)
{
	for (;; poll(NULL, 0, 1)) {
		uint8_t buffer[REPLY_MAX];
		struct message reply = MESSAGE(buffer, sizeof buffer);

		REQUEST(request, REQUEST_SYNC, connection->index);
		if (!lane_call(connection->lane, &request, &reply))
			return false;
		uint32_t state = get_u32(&reply);
		*ret_unfinished = state == SYNC_UNFINISHED;
		if (state != SYNC_LOOKING_UP)
			return true;
	}
}

static bool hand_in(int ciphertext, const void *in, int in_size, int *consumed)
{
	if (in_size == TLSSEP_FEED_END)
		shutdown(ciphertext, SHUT_WR);
	if (in_size <= 0)
		return true;

	ssize_t sent = send(ciphertext, in, (size_t)in_size, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent >= 0)
		*consumed = (int)sent;
	else if (errno == EPIPE || errno == ECONNRESET)
		*consumed = in_size; /* The connection is over, and the other calls say why. */
	else if (errno != EAGAIN)
		return fail_errno(&last_error, "cannot pass ciphertext to the decorator");
	return true;
}

tlssep_status_t tlssep_feed(tlssep_desc_t *desc, const void *in, int in_size, int *consumed,
                            void *out, int out_size, int *produced)
{
	struct connection *connection = connection_of(desc);
	bool unfinished;

	if (consumed)
		*consumed = 0;
	if (produced)
		*produced = 0;
	if (!connection)
		return last_error.status;
	if (connection->ciphertext < 0)
		return report(TLSSEP_STATUS_INVALID, "feeding needs a TLSSEP_NO_SOCKET connection");
	if (in_size < TLSSEP_FEED_END || (in_size > 0 && (!in || !consumed)) || !out ||
	    out_size <= 0 || !produced)
		return report(TLSSEP_STATUS_INVALID, "feeding needs its buffers, sizes and counts");
	if (!hand_in(connection->ciphertext, in, in_size, consumed) ||
	    !request_sync(connection, &unfinished))
		return last_error.status;

	/* A worker that closed with input unread causes one ECONNRESET, after its last bytes. */
	ssize_t received = recv(connection->ciphertext, out, (size_t)out_size, MSG_DONTWAIT);
	if (received < 0 && errno != EAGAIN && errno != ECONNRESET)
		return report_errno("cannot take ciphertext from the decorator");
	*produced = (int)MAX(received, 0);

	unfinished |= in_size > 0 && *consumed < in_size;
	unfinished |= received == out_size &&
	              recv(connection->ciphertext, &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) > 0;
	return unfinished ? TLSSEP_STATUS_AGAIN : TLSSEP_STATUS_OK;
}
