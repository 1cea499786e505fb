#include "cli/status/survey.h"

#include "decorator/status/place.h"

#include <string.h>

/* An honest worker needs fewer, even if all of its peers have the longest names. */
#define PAGES_MAX (TLSSEP_MAX_CONNECTIONS / 100)

/* A worker could draw its pages out, so it gets only this long for all of them. */
#define PAGING_MS 5000

static bool take_description(struct live_context *context, struct message answer)
{
	struct context_facts *facts = &context->facts;

	code_context_facts(DECODER(&answer), facts);
	for (uint32_t i = 0; i < facts->usage_count && !answer.bad; i++)
		code_usage_facts(DECODER(&answer), APPEND(context->usages, context->usage_count));
	while (!facts->workers.bad && facts->workers.at < facts->workers.size)
		code_worker_facts(DECODER(&facts->workers),
		                  &APPEND(context->workers, context->worker_count)->facts);
	return message_done(&answer);
}

static int compare_contexts(const void *first, const void *second)
{
	const struct live_context *a = first, *b = second;

	if (a->keeper.user != b->keeper.user)
		return a->keeper.user < b->keeper.user ? -1 : 1;
	int order = strcmp(a->facts.program ?: "", b->facts.program ?: "");
	if (order != 0 || a->facts.pid == b->facts.pid)
		return order;
	return a->facts.pid < b->facts.pid ? -1 : 1;
}

static void add_context(struct survey *survey, const struct call *call)
{
	const struct keeper_address *keeper = &call->request.keeper;
	const struct live_context silent = {
		.keeper = *keeper,
		.keeper_pid = (uint32_t)strtoul(keeper->name + strlen(SOCKET_PREFIX), NULL, 10),
		.is_silent = true,
	};
	struct live_context *context = APPEND(survey->contexts, survey->count);

	*context = silent;
	if (call->result.status == TLSSEP_STATUS_OK && take_description(context, call->untrusted))
		context->is_silent = false;
	else
		*context = silent;
}

struct survey survey_contexts(void)
{
	struct message list = call_agent(CONTROL_LIST);
	struct survey survey = { NULL, 0 };
	AUTO_FREE struct call *calls = NULL;
	size_t count = 0;

	while (list_has_more(&list)) {
		struct call *call = APPEND(calls, count);

		call->request.control = CONTROL_DESCRIBE;
		code_keeper_address(DECODER(&list), &call->request.keeper);
	}
	calls_make(calls, count);
	for (size_t i = 0; i < count; i++)
		if (calls[i].result.status != TLSSEP_STATUS_ABSENT)
			add_context(&survey, &calls[i]);
	if (survey.count > 0)
		qsort(survey.contexts, survey.count, sizeof *survey.contexts, compare_contexts);
	return survey;
}

static uint32_t distrust(struct live_worker *worker)
{
	worker->is_silent = true;
	worker->total = 0;
	worker->connection_count = 0;
	return NO_SLOT;
}

uint32_t survey_take_page(struct live_worker *worker, uint32_t first_slot, struct message untrusted)
{
	struct connections_page page;
	struct message *items = &page.connections;

	code_connections_page(DECODER(&untrusted), &page);
	if (!message_done(&untrusted))
		return distrust(worker);
	worker->total = page.total;
	if (first_slot == NO_SLOT)
		return NO_SLOT;

	while (!items->bad && items->at < items->size)
		code_connection_facts(DECODER(items),
		                      APPEND(worker->connections, worker->connection_count));
	if (items->bad || worker->connection_count > TLSSEP_MAX_CONNECTIONS ||
	    page.next_slot <= first_slot)
		return distrust(worker);
	return page.next_slot;
}

static uint32_t take_answer(struct live_worker *worker, const struct call *call)
{
	worker->took_ms += call->took_ms;
	if (call->result.status == TLSSEP_STATUS_OK && worker->took_ms < PAGING_MS)
		return survey_take_page(worker, call->request.first_slot, call->untrusted);
	if (call->result.status == TLSSEP_STATUS_ABSENT)
		return NO_SLOT;
	return distrust(worker);
}

void survey_connections(struct survey *survey, bool in_detail)
{
	AUTO_FREE struct call *calls = NULL;
	size_t count = 0;

	for (size_t i = 0; i < survey->count; i++) {
		struct live_context *context = &survey->contexts[i];

		for (size_t j = 0; j < context->worker_count; j++) {
			struct call *call = APPEND(calls, count);

			call->owner = &context->workers[j];
			call->request = (struct control_request){
				.control = CONTROL_CONNECTIONS,
				.keeper = context->keeper,
				.worker = context->workers[j].facts.pid,
				.first_slot = in_detail ? 0 : NO_SLOT,
			};
		}
	}
	for (int page = 0; count > 0 && page < PAGES_MAX; page++) {
		size_t unfinished = 0;

		calls_make(calls, count);
		for (size_t i = 0; i < count; i++) {
			calls[i].request.first_slot = take_answer(calls[i].owner, &calls[i]);
			if (calls[i].request.first_slot == NO_SLOT)
				continue;
			calls[unfinished] = calls[i];
			unfinished++;
		}
		count = unfinished;
	}
	for (size_t i = 0; i < count; i++)
		distrust(calls[i].owner);
}

uint64_t count_connections(const struct live_context *context)
{
	uint64_t count = 0;

	for (size_t i = 0; i < context->worker_count; i++)
		count += context->workers[i].total;
	return count;
}

bool is_answering(const struct live_context *context)
{
	for (size_t i = 0; i < context->worker_count; i++)
		if (context->workers[i].is_silent)
			return false;
	return !context->is_silent;
}

bool is_held_key(const struct usage_facts *usage)
{
	return usage->kind != USAGE_CRLS && usage->expires != 0;
}
