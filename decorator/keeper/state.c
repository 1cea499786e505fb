#include "decorator/keeper/state.h"

#include "decorator/keeper/keys.h"
#include "decorator/keeper/log.h"
#include "decorator/load/policy.h"
#include "decorator/policy/select.h"
#include "decorator/process/lock.h"
#include "decorator/rpc/questions.h"
#include "decorator/status/tally.h"

#include <string.h>

/* How long a thread waits for another's reload, before it goes on under the policy in force. */
#define RELOAD_PATIENCE_MS 250

/* After this long, the policy in force may hide a withdrawal, and it no longer serves. */
#define RELOAD_LIMIT_MS 10000

/* A look costs a few microseconds for each file, so this keeps it near a thousandth of the time. */
#define IDLE_MS_PER_DROP_IN 3

/* One thread at a time reloads. It holds this lock, and no other, while it reads and looks up. */
static struct {
	pthread_mutex_t lock;
	struct texts texts;
	struct program *program;
	bool changed;      /* since the last policy was built */
	bool in_doubt;     /* as policy_build() said */
	char *last_outage; /* for is_new_fault() */
	_Atomic int64_t began, ended, idle_pause;
} reloader = { .lock = PTHREAD_MUTEX_INITIALIZER };

static struct {
	pthread_mutex_t lock;
	struct snapshot *snapshot;
	struct error refusal; /* unless OK, why the snapshot does not serve this program */
	struct error outage;  /* unless OK, why we cannot tell what the policy is now */
} current = { .lock = PTHREAD_MUTEX_INITIALIZER };

void snapshot_release(struct snapshot *snapshot)
{
	if (!snapshot || atomic_fetch_sub(&snapshot->references, 1) > 1)
		return;
	config_free(snapshot->config);
	free(snapshot);
}

struct snapshot *state_last(void)
{
	HOLD(&current.lock);
	if (current.snapshot)
		current.snapshot->references++;
	return current.snapshot;
}

bool check_host_named(const struct snapshot *policy, const char *host, struct error *error)
{
	if (host && strcmp(host, ANY_HOST) == 0 && policy->hosts_matter)
		return fail(error, TLSSEP_STATUS_AGAIN, "the policy now depends on the host");
	return true;
}

static bool check_serves(struct snapshot *policy, struct error *error)
{
	const struct config *config = policy->config;
	const char *profile = reloader.program->profile;
	bool has_profile = !profile;

	for (size_t i = 0; i < config->stanza_count; i++) {
		const struct stanza *stanza = &config->stanzas[i];

		if (stanza->fault && !stanza->host) {
			*error = *stanza->fault;
			return false;
		}
		if (stanza->profile)
			has_profile = true;
	}
	policy->lacks_profile = !has_profile;
	if (!has_profile)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the configuration has no profile \"%s\" for this program", profile);
	if (config->globals.require_isolation &&
	    reloader.texts.caller->mode == TLSSEP_MODE_SAME_USER)
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "the policy sets require_isolation, but " NOT_ISOLATED);
	return true;
}

static bool publish_new_policy(struct error *error)
{
	AUTO(snapshot_s) old = state_last();
	AUTO_FREE struct snapshot *fresh = calloc(1, sizeof *fresh);
	struct error refusal = { .status = TLSSEP_STATUS_OK };

	if (!fresh)
		return fail_memory(error);
	struct config *config =
		policy_build(&reloader.texts, reloader.program, &reloader.in_doubt, error);
	if (!config)
		return false;
	uint64_t version = old ? old->version + 1 : 1;
	*fresh = (struct snapshot){ config, version, hosts_matter(config), .references = 1 };
	bool serves = check_serves(fresh, &refusal);
	log_use_socket(config->globals.log_socket);

	pthread_mutex_lock(&current.lock);
	current.snapshot = TAKE(fresh);
	current.refusal = refusal;
	pthread_mutex_unlock(&current.lock);

	snapshot_release(old); /* the reference that current had */
	keys_review(serves ? config : NULL, version);
	return true;
}

static bool reload(bool is_first, struct error *error)
{
	if (!texts_look(&reloader.texts, &reloader.changed, error))
		return false;
	reloader.idle_pause = (int64_t)reloader.texts.drop_in_count * IDLE_MS_PER_DROP_IN;
	if (!reloader.changed && !reloader.in_doubt)
		return true;
	if (!publish_new_policy(error))
		return false;
	if (!is_first && reloader.changed)
		log_line(LOG_NOTICE, "reloaded after a change to the configuration");
	reloader.changed = false;
	return true;
}

/*
 * Only the administrator's own mistake leaves a file's last text in force. The caller can arrange
 * any other failure, by its limits, and would so keep a grant that has been withdrawn.
 */
static void reload_or_refuse(void)
{
	struct error outage;

	if (reload(false, &outage)) {
		outage.status = TLSSEP_STATUS_OK;
		free(TAKE(reloader.last_outage));
	} else {
		if (is_new_fault(&reloader.last_outage, &outage)) {
			log_line(LOG_ERR, "refusing handshakes until the policy reloads: %s",
			         outage.text);
			tally_add(COUNT_RELOAD_FAILURES, 1);
		}
		error_set(&outage, outage.status, "cannot reload the policy: %s", outage.text);
	}
	HOLD(&current.lock);
	current.outage = outage;
}

static bool reload_has_run_for(int64_t duration)
{
	int64_t began = reloader.began;

	return began > reloader.ended && now_ms() > began + duration;
}

static bool become_reloader(void)
{
	struct timespec until;

	if (pthread_mutex_trylock(&reloader.lock) == 0)
		return true;
	if (reload_has_run_for(RELOAD_PATIENCE_MS))
		return false;
	clock_gettime(CLOCK_REALTIME, &until);
	long nanoseconds = until.tv_nsec + RELOAD_PATIENCE_MS * 1000000L;
	until.tv_sec += nanoseconds / 1000000000;
	until.tv_nsec = nanoseconds % 1000000000;
	return pthread_mutex_timedlock(&reloader.lock, &until) == 0;
}

static void look_if_older_than(int64_t pause)
{
	if (now_ms() < reloader.ended + pause || !become_reloader())
		return;
	if (now_ms() >= reloader.ended + pause) {
		reloader.began = now_ms();
		reload_or_refuse();
		reloader.ended = now_ms();
	}
	pthread_mutex_unlock(&reloader.lock);
}

void state_look_now(void)
{
	look_if_older_than(0);
}

void state_look_when_idle(void)
{
	look_if_older_than(LOOK_INTERVAL_MS + reloader.idle_pause);
}

struct snapshot *state_acquire(struct error *error)
{
	look_if_older_than(LOOK_INTERVAL_MS);
	if (reload_has_run_for(RELOAD_LIMIT_MS)) {
		error_set(
			error, TLSSEP_STATUS_TIMEOUT,
			"reloading the policy has waited too long for a disk or the user database");
		return NULL;
	}
	HOLD(&current.lock);
	*error = current.outage.status != TLSSEP_STATUS_OK ? current.outage : current.refusal;
	if (error->status != TLSSEP_STATUS_OK)
		return NULL;
	current.snapshot->references++;
	return current.snapshot;
}

static void report_faulty_file(const struct error *fault)
{
	log_line(LOG_ERR, "keeping the last good configuration of one file: %s", fault->text);
	tally_add(COUNT_RELOAD_FAILURES, 1);
}

bool state_load(const struct caller *caller, struct program *program, struct error *error)
{
	reloader.texts.caller = caller;
	reloader.texts.report = report_faulty_file;
	reloader.changed = true;
	reloader.program = program;
	if (!reload(true, error))
		return false;
	reloader.ended = now_ms();

	AUTO(snapshot_s) snapshot = state_acquire(error);
	return snapshot;
}
