/* Contexts: one decorator, and this process's lanes to it. */
#include "lib/internal.h"

#include "lib/signing_link.h"

#include <poll.h>
#include <sys/socket.h>

tlssep_status_t tlssep_init(tlssep_context_t *context)
{
	return tlssep_init_with(context, NULL);
}

bool check_reserved(void *const *reserved, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (reserved[i])
			return fail(
				&last_error, TLSSEP_STATUS_INVALID,
				"a reserved field of the options is set: zero the whole structure, "
				"or upgrade libtlssep");
	return true;
}

static bool check_options(const tlssep_context_options_t *options)
{
	if (options->lanes > TLSSEP_MAX_LANES)
		return fail(&last_error, TLSSEP_STATUS_INVALID, "a context has at most %d lanes",
		            TLSSEP_MAX_LANES);
	if (options->flags & ~TLSSEP_PREFER_SERVICE)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "an unknown flag is set in the context's options: zero the whole "
		            "structure, "
		            "or upgrade libtlssep");
	return check_reserved(options->reserved, COUNT(options->reserved));
}

tlssep_status_t tlssep_init_with(tlssep_context_t *context, const tlssep_context_options_t *options)
{
	static const tlssep_context_options_t defaults;

	if (!context)
		return report(TLSSEP_STATUS_INVALID, "the context is NULL");
	context->opaque = NULL;
	if (!options)
		options = &defaults;
	if (!check_options(options) || !process_setup())
		return last_error.status;

	unsigned lanes = options->lanes ?: 1;
	AUTO_FREE struct context *made = calloc(1, sizeof *made + lanes * sizeof(struct lane *));
	if (!made)
		return report_errno("cannot make a context");
	made->socket = -1;
	made->lane_count = lanes;
	if (!launch(*options, made))
		return last_error.status;
	context->opaque = TAKE(made);
	return TLSSEP_STATUS_OK;
}

struct context *context_of(tlssep_context_t *context)
{
	if (context && context->opaque)
		return context->opaque;
	error_set(&last_error, TLSSEP_STATUS_INVALID, "the context is not initialised");
	return NULL;
}

struct lane *context_lane(struct context *context, int64_t deadline)
{
	struct lane *stale = NULL;

	process_lock();
	struct lane **place = &context->lanes[context->turn++ % context->lane_count];
	if (*place && (!process_is((*place)->process) || lane_dead(*place)))
		stale = TAKE(*place);
	if (!*place)
		*place = lane_new(context->socket, deadline);
	struct lane *lane = *place;
	if (lane)
		lane->references++;
	process_unlock();

	lane_release(stale);
	return lane;
}

struct lane *context_same_lane(struct context *context, struct lane *lane)
{
	struct lane *found = NULL;

	process_lock();
	for (size_t i = 0; i < context->lane_count; i++)
		if (context->lanes[i] == lane)
			found = lane;
	if (found)
		found->references++;
	process_unlock();
	return found;
}

tlssep_status_t tlssep_mode(tlssep_context_t *context, tlssep_mode_t *mode)
{
	const struct context *open = context_of(context);

	if (!open)
		return last_error.status;
	if (poll_until(open->socket, 0, 0) > 0)
		return report(TLSSEP_STATUS_LOST, "the decorator is gone");
	if (mode)
		*mode = open->mode;
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_check_identity(tlssep_context_t *context, const char *identity)
{
	struct context *open = context_of(context);
	int64_t deadline = deadline_in(HANDSHAKE_TIMEOUT);
	uint8_t buffer[REPLY_MAX];
	struct message reply = MESSAGE(buffer, sizeof buffer);
	struct outgoing request;

	if (!open)
		return last_error.status;
	struct lane *lane = context_lane(open, deadline);
	if (!lane)
		return last_error.status;
	code_check_request(request_begin(&request, REQUEST_CHECK, 0),
	                   &(struct check_request){ identity });
	bool usable = lane_call(lane, &request, &reply, deadline);
	lane_release(lane);
	return usable ? TLSSEP_STATUS_OK : last_error.status;
}

tlssep_status_t tlssep_check_exempt(tlssep_context_t *context)
{
	const struct context *open = context_of(context);

	if (!open)
		return last_error.status;
	if (!open->exempt)
		return report(TLSSEP_STATUS_DENIED,
		              "no stanza sets exempt_from_run for this program");
	return TLSSEP_STATUS_OK;
}

static bool is_ours(const struct lane *lane)
{
	return lane && process_is(lane->process);
}

tlssep_status_t tlssep_terminate(tlssep_context_t *context)
{
	if (!context)
		return report(TLSSEP_STATUS_INVALID, "the context is NULL");
	AUTO_FREE struct context *open = TAKE(context->opaque);
	if (!open)
		return TLSSEP_STATUS_OK;

	for (unsigned i = 0; i < open->lane_count; i++)
		if (is_ours(open->lanes[i]))
			shutdown(open->lanes[i]->socket, SHUT_WR);
	for (unsigned i = 0; i < open->lane_count; i++) {
		if (is_ours(open->lanes[i]))
			poll_until(open->lanes[i]->socket, POLLRDHUP, NEVER);
		lane_release(open->lanes[i]);
	}
	signing_link_free(open->signing);
	leave_decorator(open);
	return TLSSEP_STATUS_OK;
}
