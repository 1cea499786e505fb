/*
 * Connections with no socket. The worker is given one end of a socket pair for its network, and
 * sends on it like on any other. What it receives comes through the slot, which saves two copies.
 */
#include "lib/internal.h"

#include <string.h>
#include <sys/socket.h>

/* Returns once the worker can do no more. */
static bool request_feed(struct connection *connection, uint32_t size, struct feed_reply *ret)
{
	uint8_t buffer[REPLY_MAX];
	struct message reply = MESSAGE(buffer, sizeof buffer);
	int64_t deadline = deadline_in(HANDSHAKE_TIMEOUT);
	struct outgoing request;

	/* A handshake that is not over yet has a limit of its own. */
	if (!connection->established && ring_dozing(&connection->in))
		deadline = MAX(connection->handshake_deadline, deadline_in(QUEUE_PATIENCE));
	code_feed_request(request_begin(&request, REQUEST_FEED, connection->index),
	                  &(struct feed_request){ size });
	if (!lane_call(connection->lane, &request, &reply, deadline)) {
		connection->timed_out = last_error.status == TLSSEP_STATUS_TIMEOUT;
		return false;
	}
	code_feed_reply(DECODER(&reply), ret);
	ret->taken = MIN(ret->taken, size);
	return true;
}

static bool has_ciphertext(const struct connection *connection)
{
	char byte;

	return recv(connection->ciphertext, &byte, 1, MSG_DONTWAIT | MSG_PEEK) > 0;
}

static tlssep_status_t feed(tlssep_desc_t *desc, const void *in, int in_size, int *consumed,
                            void *out, int out_size, int *produced)
{
	struct connection *connection = connection_of(desc);
	struct feed_reply reply;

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

	/* We cannot know what became of the last input, so the stream cannot go on. */
	if (connection->timed_out)
		return report(TLSSEP_STATUS_TIMEOUT,
		              "the decorator's worker did not answer in time");

	uint32_t size = in_size > 0 ? MIN((uint32_t)in_size, (uint32_t)FED_MAX) : 0;
	if (in_size == TLSSEP_FEED_END)
		shutdown(connection->ciphertext, SHUT_WR);
	if (size > 0)
		memcpy(connection->slot->fed, in, size);
	if (!request_feed(connection, size, &reply))
		return last_error.status;
	if (consumed)
		*consumed = (int)reply.taken;

	/* A worker that closed with input unread causes one ECONNRESET, after its last bytes. */
	ssize_t received = recv(connection->ciphertext, out, (size_t)out_size, MSG_DONTWAIT);
	if (received < 0 && errno != EAGAIN && errno != ECONNRESET)
		return report_errno("cannot take ciphertext from the decorator");
	*produced = (int)MAX(received, 0);

	if (reply.unfinished || (int)reply.taken < in_size ||
	    (received == out_size && has_ciphertext(connection)))
		return TLSSEP_STATUS_AGAIN;
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_feed(tlssep_desc_t *desc, const void *in, int in_size, int *consumed,
                            void *out, int out_size, int *produced)
{
	return keep_detail(desc, SIDE_READ,
	                   feed(desc, in, in_size, consumed, out, out_size, produced));
}
