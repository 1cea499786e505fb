/*
 * Connections with no socket. The worker is given one end of a socket pair for its network, and
 * sends on it like on any other. What it receives comes through the slot, which saves two copies.
 */
#include "lib/internal.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

/* Returns once the worker can do no more. It cannot wait for a TLSA look-up, so we do. */
static bool request_sync(struct connection *connection, uint32_t size, uint32_t *ret_taken,
                         bool *ret_unfinished)
{
	for (;; poll(NULL, 0, 1)) {
		uint8_t buffer[REPLY_MAX];
		struct message reply = MESSAGE(buffer, sizeof buffer);

		REQUEST(request, REQUEST_SYNC, connection->index);
		put_u32(&request, size);
		if (!lane_call(connection->lane, &request, &reply))
			return false;
		uint32_t state = get_u32(&reply);
		*ret_taken = MIN(get_u32(&reply), size);
		*ret_unfinished = state == SYNC_UNFINISHED;
		if (state != SYNC_LOOKING_UP)
			return true;
	}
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

	uint32_t size = in_size > 0 ? MIN((uint32_t)in_size, (uint32_t)FED_MAX) : 0, taken;
	if (in_size == TLSSEP_FEED_END)
		shutdown(connection->ciphertext, SHUT_WR);
	if (size > 0)
		memcpy(connection->slot->fed, in, size);
	if (!request_sync(connection, size, &taken, &unfinished))
		return last_error.status;
	if (consumed)
		*consumed = (int)taken;

	/* A worker that closed with input unread causes one ECONNRESET, after its last bytes. */
	ssize_t received = recv(connection->ciphertext, out, (size_t)out_size, MSG_DONTWAIT);
	if (received < 0 && errno != EAGAIN && errno != ECONNRESET)
		return report_errno("cannot take ciphertext from the decorator");
	*produced = (int)MAX(received, 0);

	unfinished |= (int)taken < in_size;
	unfinished |= received == out_size &&
	              recv(connection->ciphertext, &(char){ 0 }, 1, MSG_DONTWAIT | MSG_PEEK) > 0;
	return unfinished ? TLSSEP_STATUS_AGAIN : TLSSEP_STATUS_OK;
}
