/* tlssep disconnect: ends resumption, has the workers cut connections, and ends those that do not.
 */
#include "cli/admin/commands.h"
#include "cli/status/selection.h"
#include "cli/status/words.h"

#include <inttypes.h>
#include <stdio.h>

struct batch {
	struct call *calls;
	size_t count;
};

static struct selection selection;
static bool is_incomplete;

static struct control_request *add_call(struct batch *batch, enum control control,
                                        struct keeper_address keeper)
{
	struct call *call = APPEND(batch->calls, batch->count);

	call->request = (struct control_request){ .control = control, .keeper = keeper };
	return &call->request;
}

static bool signs_for_program(const struct live_context *context)
{
	for (size_t i = 0; i < context->usage_count; i++)
		if (context->usages[i].is_lent)
			return true;
	return false;
}

/* identity is the number of one, or 0 for any. */
static void plan_cuts(const struct live_context *context, uint32_t identity,
                      struct batch *for_keepers, struct batch *for_workers)
{
	bool is_whole_context = selection.pid == 0 || selection.pid == context->facts.pid;

	/* We never learn who a signing program's peers are, nor which of its processes asks. */
	if (signs_for_program(context) && !selection.peer && is_whole_context)
		add_call(for_keepers, CONTROL_STOP_SIGNING, context->keeper)->identity = identity;

	for (size_t i = 0; i < context->worker_count; i++) {
		if (!selects_worker(&selection, context, &context->workers[i]))
			continue;
		struct control_request *cut = add_call(for_workers, CONTROL_CUT, context->keeper);

		cut->worker = context->workers[i].facts.pid;
		cut->identity = identity;
		cut->peer = selection.peer;
	}
}

static void plan(const struct live_context *context, struct batch *for_keepers,
                 struct batch *for_workers)
{
	if (context->is_silent) {
		refuse(EXIT_OTHER,
		       "the keeper with pid %u, of user %s, does not answer; its "
		       "connections are not cut",
		       context->keeper_pid, user_name(context->keeper.user));
		is_incomplete = true;
		return;
	}
	if (signs_for_program(context))
		printf("%s (pid %u) " SIGNING_CAVEAT "\n", as_word(context->facts.program),
		       context->facts.pid);
	add_call(for_keepers, CONTROL_END_SESSIONS, context->keeper);
	if (!selection.identity) {
		plan_cuts(context, 0, for_keepers, for_workers);
		return;
	}
	for (size_t i = 0; i < context->usage_count; i++)
		if (selects_key(&selection, &context->usages[i]))
			plan_cuts(context, context->usages[i].number, for_keepers, for_workers);
}

/* Whether a keeper did as it was asked. It is no failure if what was meant has ended meanwhile. */
static bool check_done(const struct call *call)
{
	if (call->result.status == TLSSEP_STATUS_OK)
		return true;
	if (call->result.status != TLSSEP_STATUS_ABSENT) {
		refuse(EXIT_OTHER, "%s, of user %s: %s", call->request.keeper.name,
		       user_name(call->request.keeper.user), call->result.text);
		is_incomplete = true;
	}
	return false;
}

static void instruct_keepers(struct batch *batch)
{
	uint64_t stopped = 0;

	calls_make(batch->calls, batch->count);
	for (struct call *call = batch->calls; call < batch->calls + batch->count; call++)
		if (check_done(call) && call->request.control == CONTROL_STOP_SIGNING)
			stopped += get_u32(&call->untrusted);
	if (stopped > 0)
		printf("stopped new signatures with %" PRIu64 " key%s\n", stopped,
		       stopped == 1 ? "" : "s");
}

/* Any answer but a count is disobedience. Even "I have ended" could be the worker's own word. */
static uint64_t instruct_workers(struct batch *batch)
{
	struct batch endings = { NULL, 0 };
	uint64_t total = 0;

	calls_make(batch->calls, batch->count);
	for (struct call *call = batch->calls; call < batch->calls + batch->count; call++) {
		uint32_t count = get_u32(&call->untrusted);

		if (call->result.status == TLSSEP_STATUS_OK && message_done(&call->untrusted) &&
		    count <= TLSSEP_MAX_CONNECTIONS)
			total += count;
		else
			add_call(&endings, CONTROL_END_WORKER, call->request.keeper)->worker =
				call->request.worker;
	}

	calls_make(endings.calls, endings.count);
	for (struct call *call = endings.calls; call < endings.calls + endings.count; call++)
		if (check_done(call))
			printf("ended the worker with pid %u, which did not obey, and so all its "
			       "connections\n",
			       call->request.worker);
	return total;
}

enum exit_code run_disconnect(int argc, char **argv)
{
	struct batch for_keepers = { NULL, 0 }, for_workers = { NULL, 0 };
	bool has_match = false;

	selection = read_selection(argc, argv);
	calls_begin(DISCONNECT_PATIENCE_MS);
	give_up_root();
	struct survey survey = survey_contexts();
	for (size_t i = 0; i < survey.count; i++) {
		if (selects_context(&selection, &survey.contexts[i])) {
			plan(&survey.contexts[i], &for_keepers, &for_workers);
			has_match = true;
		}
	}
	if (!has_match)
		puts("no live context matches");

	/* The tickets go first, so that a peer that is cut cannot come straight back with one. */
	instruct_keepers(&for_keepers);
	uint64_t total = instruct_workers(&for_workers);
	printf("cut %" PRIu64 " connection%s\n", total, total == 1 ? "" : "s");
	return is_incomplete ? EXIT_OTHER : EXIT_OK;
}
