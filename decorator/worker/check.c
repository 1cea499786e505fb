#include "decorator/worker/check.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/task.h"
#include "decorator/worker/stream/lane.h"

#include <string.h>

static struct {
	struct task task;
	uint32_t serial;
	char *name;
	bool due;
} check;

static void ask_and_reply(void *unused)
{
	struct identities_question question = { ROLE_SERVER, NULL, check.name, true };
	struct identities_answer identities;
	struct error result;

	(void)unused;
	AUTO(answer_t) answer = ask_identities(question, &identities, &result);
	if (answer)
		result.status = TLSSEP_STATUS_OK;
	if (!check.task.cancelled)
		lane_reply(check.serial, &result, NULL);
}

static void mark_due(void *unused)
{
	(void)unused;
	check.due = true;
}

void check_begin(uint32_t serial, const char *name)
{
	struct error error;

	task_cancel(&check.task);
	free(check.name);
	check.task = (struct task){ .work = ask_and_reply, .woken = mark_due };
	check.serial = serial;
	check.name = name ? strdup(name) : NULL;
	check.due = !name || check.name;
	if (!check.due) {
		fail_memory(&error);
		lane_reply(serial, &error, NULL);
	}
}

void check_serve(void)
{
	struct error error;

	if (!check.due)
		return;
	check.due = false;
	if (!task_run(&check.task, &error))
		lane_reply(check.serial, &error, NULL);
}

bool check_is_due(void)
{
	return check.due;
}
