/* Requests on a lane's socket, and their replies. No wait here is without a limit. */
#include "lib/internal.h"

#include <poll.h>
#include <sys/socket.h>

struct codec request_begin(struct outgoing *request, enum request kind, uint32_t slot)
{
	request->header = (struct request_header){ .request = kind, .slot = slot };
	request->sent = false;
	request->body = MESSAGE(request->buffer, sizeof request->buffer);
	code_request_header(ENCODER(&request->body), &request->header);
	return ENCODER(&request->body);
}

static void set_serial(struct outgoing *request, uint32_t serial)
{
	struct message start = MESSAGE(request->buffer, sizeof request->buffer);

	request->header.serial = serial;
	code_request_header(ENCODER(&start), &request->header);
}

static bool fail_unanswered(void)
{
	return fail(&last_error, TLSSEP_STATUS_TIMEOUT,
	            "the decorator's worker does not answer; it may have been stopped");
}

bool lane_send(struct lane *lane, struct outgoing *request, const int *fds, size_t fd_count,
               int64_t deadline)
{
	if (request->body.bad)
		return fail(&last_error, TLSSEP_STATUS_INVALID, "the options are too long");
	/* A burst is let through at the worker's pace, but a stopped worker is waited for only
	 * once. */
	if (deadline == 0 && !lane->stuck)
		deadline = deadline_in(QUEUE_PATIENCE);

	request->sent = message_send_by(lane->socket, &request->body, fds, fd_count, deadline);
	lane->stuck = !request->sent && (errno == EAGAIN || errno == ETOOMANYREFS);
	if (request->sent)
		return true;
	if (errno == EAGAIN)
		return fail_unanswered();
	if (errno != EPIPE && errno != ECONNRESET)
		return fail_errno(&last_error, "cannot pass a request to the decorator");
	lane_report_death(lane);
	return false;
}

/* Passes over the replies that came too late for earlier calls. */
static bool await_reply(struct lane *lane, struct message *reply, int64_t deadline)
{
	const struct message empty = *reply;

	for (;;) {
		struct reply_header header;

		*reply = empty;
		if (poll_until(lane->socket, POLLIN, deadline) == 0)
			return fail_unanswered();
		if (!message_receive(lane->socket, reply, NULL, MSG_DONTWAIT)) {
			lane_report_death(lane);
			return false;
		}
		code_reply_header(DECODER(reply), &header);
		if (reply->bad || header.status != TLSSEP_STATUS_OK)
			break;
		if (header.serial == lane->serial)
			return get_success(reply, &last_error);
	}

	/* These are the worker's last words. */
	lane->gone = true;
	reply->at = 0;
	(void)!get_success(reply, &last_error);
	return false;
}

bool lane_call(struct lane *lane, struct outgoing *request, struct message *reply, int64_t deadline)
{
	if (!lock_until(&lane->call_lock, deadline))
		return fail_unanswered();
	set_serial(request, ++lane->serial);
	bool succeeded =
		lane_send(lane, request, NULL, 0, deadline) && await_reply(lane, reply, deadline);
	pthread_mutex_unlock(&lane->call_lock);
	return succeeded;
}
