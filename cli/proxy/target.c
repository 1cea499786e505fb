/*
 * In a cluster, yesterday's address may belong to another service today, so a client is sent only
 * to addresses that have just been looked up. Older ones serve only while the resolver is failing.
 */
#include "cli/proxy/target.h"

#include "cli/proxy/log.h"
#include "cli/proxy/signals.h"

#include <pthread.h>
#include <stdatomic.h>

/* In milliseconds. */
#define FRESH_FOR 1000
#define PATIENCE 1000 /* with a look-up, while there are older addresses to use */

struct answer {
	enum lookup result;
	struct addresses *addresses;
	struct error error;
};

struct target {
	struct target *next;
	struct endpoint endpoint;
	struct answer known; /* after LOOKUP_FAILED, its addresses are the last that were found */
	int64_t fresh_until;

	/* A thread does the look-up. It owns coming until it sets answered. */
	bool asking;
	int64_t asked_at;
	struct answer coming;
	_Atomic bool answered;
};

static struct target *targets;

static struct answer look_up(const struct endpoint *endpoint)
{
	struct answer answer = { .addresses = NULL };

	answer.result = endpoint_look_up(endpoint, &answer.addresses, &answer.error);
	return answer;
}

struct target *target_new(const char *text, struct error *error)
{
	AUTO_FREE struct target *target = calloc(1, sizeof *target);

	if (!target) {
		fail_memory(error);
		return NULL;
	}
	if (!endpoint_parse(text, &target->endpoint, error))
		return NULL;
	if (!endpoint_is_name(&target->endpoint)) {
		target->known = look_up(&target->endpoint);
		target->fresh_until = NEVER;
	}
	if (target->known.result != LOOKUP_FOUND) {
		*error = target->known.error;
		return NULL;
	}
	target->next = targets;
	targets = target;
	return TAKE(target);
}

const char *target_text(const struct target *target)
{
	return target->endpoint.text;
}

static void take_answer(struct target *target, struct answer answer)
{
	if (answer.result == LOOKUP_FAILED)
		answer.addresses = TAKE(target->known.addresses);
	/* Once for each outage. The clients that it turns away get lines of their own. */
	if (answer.result != LOOKUP_FOUND && answer.result != target->known.result)
		complain(ABOUT_A_TARGET, "%s; %s", answer.error.text,
		         answer.addresses ? "using its last addresses" : "will try again");
	free(target->known.addresses);
	target->known = answer;
	target->fresh_until = deadline_in(FRESH_FOR);
}

static void *ask_in_thread(void *argument)
{
	struct target *target = argument;

	pthread_detach(pthread_self());
	target->coming = look_up(&target->endpoint);
	target->answered = true;
	wake_loop();
	return NULL;
}

static void ask_if_stale(struct target *target)
{
	pthread_t thread;

	if (target->asking || now_ms() < target->fresh_until)
		return;
	target->asked_at = now_ms();
	target->answered = false;
	errno = pthread_create(&thread, NULL, ask_in_thread, target);
	if (errno == 0) {
		target->asking = true;
		return;
	}
	struct answer failure = { .result = LOOKUP_FAILED };
	error_set_errno(&failure.error, "cannot start a thread to resolve the target");
	take_answer(target, failure);
}

void targets_start(void)
{
	for (struct target *target = targets; target; target = target->next)
		ask_if_stale(target);
}

void targets_collect(void)
{
	for (struct target *target = targets; target; target = target->next) {
		if (target->asking && target->answered) {
			target->asking = false;
			take_answer(target, target->coming);
		}
	}
}

static bool is_worth_waiting(const struct target *target)
{
	if (!target->known.addresses)
		return true;
	return target->known.result != LOOKUP_FAILED && now_ms() < target->asked_at + PATIENCE;
}

enum target_state target_addresses(struct target *target, struct addresses **ret,
                                   struct error *error)
{
	ask_if_stale(target);
	if (target->asking && is_worth_waiting(target))
		return TARGET_PENDING;
	if (!target->known.addresses) {
		*error = target->known.error;
		return TARGET_UNKNOWN;
	}
	*ret = addresses_copy(target->known.addresses);
	if (!*ret) {
		fail_memory(error);
		return TARGET_UNKNOWN;
	}
	return TARGET_KNOWN;
}
