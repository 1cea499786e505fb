/* The keeper's start, and its timer. */
#include "decorator/keeper/keeper.h"

#include "decorator/keeper/answers.h"
#include "decorator/keeper/becoming.h"
#include "decorator/keeper/control.h"
#include "decorator/keeper/greeting.h"
#include "decorator/keeper/keys.h"
#include "decorator/keeper/loans.h"
#include "decorator/keeper/log.h"
#include "decorator/keeper/pool.h"
#include "decorator/keeper/sources.h"
#include "decorator/keeper/state.h"
#include "decorator/keeper/vault.h"
#include "decorator/keeper/workers.h"
#include "decorator/pki/memory.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"
#include "decorator/status/agent.h"
#include "decorator/status/messages.h"
#include "decorator/status/presence.h"

#include <string.h>
#include <sys/timerfd.h>

void keeper_hook_free(void)
{
	if (!memory_hook())
		die(TLSSEP_STATUS_SYSTEM, "OpenSSL allocated memory before the decorator began, so "
		                          "keys could not be wiped");
}

/* If the policy has a root caller served as another user, that user's policy is loaded instead. */
static bool load_policy(struct caller *caller, struct program *program, struct error *error)
{
	uid_t first_uid = caller->uid;

	if (!state_load(caller, program, error))
		return false;
	AUTO(snapshot_s) policy = state_last();
	if (!apply_root_becomes(policy->config, caller, error))
		return false;
	return caller->uid == first_uid || state_load(caller, program, error);
}

const struct store *keeper_load(const struct caller *original, struct program *program,
                                struct error *error)
{
	static struct caller served;
	static struct store store;
	static struct hardware hardware = HARDWARE_FOR(&store);
	struct caller *caller = &served;

	served = *original;
	store.caller = caller;
	log_prepare(caller, program);
	keys_prepare(&hardware);
	loans_prepare(caller);
	sources_prepare(caller);
	answers_prepare(&store);
	if (!vault_prepare(error) || !load_policy(caller, program, error))
		return NULL;

	AUTO(snapshot_s) policy = state_last();
	store_prepare(&store, caller, policy->config);
	return &store;
}

/* The next tick may come while this one is still waiting for a file, a look-up or a device. */
static void on_tick(struct pool_source *timer, void *unused)
{
	uint64_t ticks;

	(void)unused;
	(void)!read(timer->fd, &ticks, sizeof ticks);
	pool_resume(timer);
	state_look_when_idle();
	sources_look_at_crls();
	workers_notify();
	loans_expire();
	keys_expire();
	presence_tick();
	forbidden_log_new();
}

static bool start_timer(struct error *error)
{
	static struct pool_source timer = { .ready = on_tick };
	const struct itimerspec schedule = { .it_interval.tv_sec = 1, .it_value.tv_sec = 1 };

	timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (timer.fd < 0 || timerfd_settime(timer.fd, 0, &schedule, NULL) < 0 || !pool_add(&timer))
		return fail_errno(error, "the keeper cannot start its timer");
	return true;
}

static bool start(const struct caller *caller, struct error *error)
{
	static struct program program;

	read_greeting_or_die(caller, &program);
	if (program.path && strcmp(program.path, AGENT_PROGRAM) == 0)
		agent_run(caller);
	if (!pool_prepare(sizeof(struct workspace), error))
		return false;
	const struct store *store = keeper_load(caller, &program, error);
	if (!store || !workers_prepare(caller->mode, error) || !start_timer(error))
		return false;
	control_start(caller, &program);

	/* Landlock binds only this thread and those that it starts, so no other may exist yet. */
	AUTO(snapshot_s) policy = state_last();
	const struct strings *devices = &policy->config->globals.devices;
	confine_files_or_die(store->directory, presence_directory(), devices->item, devices->count);
	answer_greeting_or_die(caller, policy->config);
	return true;
}

void keeper_run(const struct caller *caller)
{
	struct error error;

	memory_start_wiping();
	enter_sandbox_or_die(SANDBOX_KEEPER);
	if (!start(caller, &error))
		die(error.status, "%s", error.text);
	pool_run();
}
