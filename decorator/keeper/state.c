/* The configuration as it applies to our caller. Start-up and reload are the same path. */
#include "decorator/keeper/keeper.h"

#include "decorator/suites.h"
#include "paths.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define MAIN_FILE CONFIG_DIRECTORY "/tlssep.cfg"
#define DROP_INS CONFIG_DIRECTORY "/tlssep.d"
#define REFRESH_MS 500

static struct config *current;
static bool profile_found;
static uint64_t generation = 1;

static bool add_file(struct config *config, const char *path, bool drop_in, bool may_be_absent,
                     struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!file_read(path, FILE_POLICY, &file, error))
		return may_be_absent && errno == ENOENT;
	return config_add(config, path, file.data, file.size, drop_in, error);
}

/* Leaves out what editors and package managers put beside a file. */
static int is_drop_in(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return entry->d_name[0] != '.' && suffix && strcmp(suffix, ".cfg") == 0;
}

static bool add_drop_ins(struct config *config, const char *left_out, struct error *error)
{
	AUTO_CLOSE int directory = file_open(DROP_INS, FILE_POLICY, error);
	AUTO_FREE struct dirent **entries = NULL;
	bool added = true;

	if (directory < 0)
		return errno == ENOENT;
	int count = scandirat(directory, ".", &entries, is_drop_in, alphasort);
	if (count < 0)
		return fail(error, TLSSEP_STATUS_CONFIG, "cannot list %s: %m", DROP_INS);
	for (int i = 0; i < count; i++) {
		char path[sizeof DROP_INS + sizeof entries[i]->d_name];

		(void)snprintf(path, sizeof path, "%s/%s", DROP_INS, entries[i]->d_name);
		if (added && strcmp(entries[i]->d_name, left_out) != 0)
			added = add_file(config, path, true, false, error);
		free(entries[i]);
	}
	return added;
}

/* Resolves only the administrator's path. The caller's is text that we never look up. */
static bool is_program(const struct stanza *stanza, bool *ret, struct error *error)
{
	char resolved[PATH_MAX];

	if (!served.program)
		return fail_at(
			error, stanza->place,
			"this stanza selects by path, and the program cannot read /proc/self/exe");
	if (access(stanza->path, F_OK) == 0 && realpath(stanza->path, resolved))
		*ret = strcmp(resolved, served.program) == 0;
	else if (errno == EACCES)
		*ret = strcmp(stanza->path, served.program) == 0;
	else if (errno == ENOENT || errno == ENOTDIR)
		*ret = false;
	else
		return fail_at(error, stanza->place, "cannot resolve the path: %m");
	return true;
}

/* A socket that is bound to a profile serves that profile's stanzas and the common ones alone. */
static bool applies(const struct stanza *stanza, bool *ret, struct error *error)
{
	*ret = !stanza->profile || (served.profile && strcmp(stanza->profile, served.profile) == 0);
	if (*ret && (stanza->path || stanza->user) && served.caller.bound_profile)
		*ret = false;
	if (*ret && stanza->user && !(*ret = is_caller(stanza->user)) && errno)
		return fail_at(error, stanza->place, "cannot look up the user: %m");
	return !*ret || !stanza->path || is_program(stanza, ret, error);
}

static bool keep_callers_stanzas(struct config *config, bool *ret_profile_found,
                                 struct error *error)
{
	size_t kept = 0;

	*ret_profile_found = !served.profile;
	for (size_t i = 0; i < config->stanza_count; i++) {
		bool ours;

		if (!applies(&config->stanzas[i], &ours, error))
			return false;
		if (ours) {
			*ret_profile_found |= config->stanzas[i].profile != NULL;
			config->stanzas[kept++] = config->stanzas[i];
		}
	}
	config->stanza_count = kept;
	return true;
}

struct config *state_read(const struct file *main_file, const struct file *drop_in,
                          struct error *error)
{
	const char *own = served.caller.config;
	AUTO(config_s) config = config_new();
	bool read = config || fail_memory(error);

	if (main_file)
		read = read && config_add(config, main_file->path, main_file->data, main_file->size,
		                          false, error);
	else
		read = read && add_file(config, own ?: MAIN_FILE, false, !own, error);
	if (!own)
		read = read && add_drop_ins(config, drop_in ? basename(drop_in->path) : "", error);
	if (drop_in)
		read = read &&
		       config_add(config, drop_in->path, drop_in->data, drop_in->size, true, error);
	return read && config_finish(config, error) && suites_check(config, error) ? TAKE(config)
	                                                                           : NULL;
}

static bool load(struct error *error)
{
	AUTO(config_s) config = state_read(NULL, NULL, error);
	bool found;

	if (!config || !keep_callers_stanzas(config, &found, error))
		return false;
	config_free(current);
	current = TAKE(config);
	hardware_prepare(current);
	profile_found = found;
	return true;
}

/* Kept apart from load(), so that taking a profile away is a change and not a fault. */
static bool check_caller(struct error *error)
{
	if (!profile_found)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "the configuration has no profile \"%s\" for this program",
		            served.profile);
	if (current->globals.require_isolation && served.caller.mode == TLSSEP_MODE_SAME_USER)
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "the policy sets require_isolation, but " NOT_ISOLATED);
	return true;
}

bool state_load(struct error *error)
{
	return load(error) && check_caller(error);
}

void state_refresh(void)
{
	static int64_t next;
	static bool retry;
	struct error error;

	if (now_ms() < next)
		return;
	next = now_ms() + REFRESH_MS;
	keys_expire();
	if (!files_changed() && !retry)
		return;

	generation++;
	sources_forget();
	bool loaded = load(&error);
	retry = !loaded && error.status == TLSSEP_STATUS_LIMIT;
	if (loaded) {
		keys_review(current);
		log_line(LOG_NOTICE, "reloaded after a change to the configuration or its files");
	} else {
		log_line(LOG_ERR, "keeping the last good configuration: %s", error.text);
	}
}

const struct config *state_config(void)
{
	return current;
}

uint64_t state_generation(void)
{
	return generation;
}

const struct stanza *state_stanza(const char *host, struct error *error)
{
	return check_caller(error) ? select_stanza(current, host, error) : NULL;
}
