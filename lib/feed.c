/*
 * Connections with no socket. The worker is given one end of a socket pair for its network, and
 * sends on it like on any other. What it receives comes through the slot, which saves two copies.
 */
#include "lib/internal.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

/* What the slot's fed_taken holds until the worker answers. */
#define NO_ANSWER UINT32_MAX

/* A worker that does not answer is worth another call, unless a handshake has run out of time. */
static tlssep_status_t report_unanswered(struct connection *connection)
{
	if (connection->slot->established || now_ms() < connection->handshake_deadline)
		return TLSSEP_STATUS_AGAIN;
	connection->timed_out = true;
	return report(TLSSEP_STATUS_TIMEOUT,
	              "the handshake timed out, and the decorator's worker does not answer");
}

/* Any call on the lane may have passed over the late reply, so we look in the slot. */
static tlssep_status_t await_late_answer(struct connection *connection)
{
	int64_t deadline = deadline_in(QUEUE_PATIENCE);

	while (connection->slot->fed_taken == NO_ANSWER) {
		if (connection_abandoned(connection))
			return report_abandoned(connection);
		if (now_ms() >= deadline)
			return report_unanswered(connection);
		poll(NULL, 0, 1);
	}
	connection->feed_unanswered = false;
	connection->fed_ahead += connection->slot->fed_taken;
	return TLSSEP_STATUS_OK;
}

/* Returns once the worker can do no more. */
static tlssep_status_t request_feed(struct connection *connection, uint32_t size,
                                    struct feed_reply *ret)
{
	uint8_t buffer[REPLY_MAX];
	struct message reply = MESSAGE(buffer, sizeof buffer);
	struct outgoing request;

	connection->slot->fed_taken = NO_ANSWER;
	code_feed_request(request_begin(&request, REQUEST_FEED, connection->index),
	                  &(struct feed_request){ size });
	if (!lane_call(connection->lane, &request, &reply, deadline_in(QUEUE_PATIENCE))) {
		if (last_error.status != TLSSEP_STATUS_TIMEOUT || lane_dead(connection->lane))
			return last_error.status;
		connection->feed_unanswered = request.sent;
		return report_unanswered(connection);
	}
	code_feed_reply(DECODER(&reply), ret);
	ret->taken = MIN(ret->taken, size);
	return TLSSEP_STATUS_OK;
}

/* Hands the input to the worker. The reply counts what a late answer took of it too. */
static tlssep_status_t give_input(struct connection *connection, const uint8_t *in, int in_size,
                                  struct feed_reply *ret)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	if (connection->feed_unanswered)
		status = await_late_answer(connection);
	if (status != TLSSEP_STATUS_OK)
		return status;

	uint32_t offered = (uint32_t)MAX(in_size, 0);
	uint32_t skipped = MIN(offered, connection->fed_ahead);
	uint32_t size = MIN(offered - skipped, (uint32_t)FED_MAX);
	if (in_size == TLSSEP_FEED_END)
		shutdown(connection->ciphertext, SHUT_WR);
	if (size > 0)
		memcpy(connection->slot->fed, in + skipped, size);
	status = request_feed(connection, size, ret);
	if (status != TLSSEP_STATUS_OK)
		return status;
	connection->fed_ahead -= skipped;
	ret->taken += skipped;
	return TLSSEP_STATUS_OK;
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
	struct feed_reply reply = { 0 };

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

	if (connection->timed_out)
		return report(TLSSEP_STATUS_TIMEOUT,
		              "the decorator's worker did not answer in time");

	tlssep_status_t status = give_input(connection, in, in_size, &reply);
	if (status != TLSSEP_STATUS_OK)
		return status;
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
