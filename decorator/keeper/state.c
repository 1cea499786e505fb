/* The configuration as it applies to our caller. Start-up and reload are the same path. */
#include "decorator/keeper/keeper.h"

#include "decorator/pki/suites.h"
#include "paths.h"

#include <dirent.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

#define MAIN_FILE CONFIG_DIRECTORY "/tlssep.cfg"
#define DROP_INS CONFIG_DIRECTORY "/tlssep.d"
#define REFRESH_MS 500

static struct config *current;
static bool profile_found;
static uint64_t generation = 1;
static struct error outage; /* unless OK, why we cannot tell what the policy is */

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
		return errno == ENOTDIR
		               ? fail(error, TLSSEP_STATUS_CONFIG, "cannot list %s: %m", DROP_INS)
		               : fail_errno(error, "cannot list " DROP_INS);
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
	static void
		*matched; /* A program keeps its stanza when a link is turned to its successor. */
	char resolved[PATH_MAX];

	*ret = tfind(stanza->path, &matched, compare_paths);
	if (*ret)
		return true;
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

	char *copy = *ret ? strdup(stanza->path) : NULL;
	return !*ret || (copy && tsearch(copy, &matched, compare_paths)) || fail_memory(error);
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

/* Takes the config. */
static bool adopt(struct config *config, struct error *error)
{
	if (!keep_callers_stanzas(config, &profile_found, error)) {
		config_free(config);
		return false;
	}
	config_free(current);
	current = config;
	hardware_prepare(current);
	return true;
}

bool state_serves(struct error *error)
{
	if (outage.status != TLSSEP_STATUS_OK)
		return fail(error, outage.status, "cannot reload the policy: %s", outage.text);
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
	struct config *config = state_read(NULL, NULL, error);

	return config && adopt(config, error) && state_serves(error);
}

/*
 * Only the administrator's own mistake leaves the last policy in force. The caller can arrange any
 * other failure, by its limits or its greeting, and would so keep a grant that has been withdrawn.
 */
static void reload(void)
{
	struct error error;

	errno = 0;
	struct config *config = state_read(NULL, NULL, &error);
	bool mistaken = !config && error.status != TLSSEP_STATUS_LIMIT && errno != ENOMEM;

	if (config && adopt(config, &error)) {
		outage.status = TLSSEP_STATUS_OK;
		keys_review(current);
		log_line(LOG_NOTICE, "reloaded after a change to the configuration or its files");
	} else if (mistaken && outage.status == TLSSEP_STATUS_OK) {
		log_line(LOG_ERR, "keeping the last good configuration: %s", error.text);
	} else {
		outage = error;
		log_line(LOG_ERR, "refusing handshakes until the policy reloads: %s", error.text);
	}
}

void state_refresh(void)
{
	static int64_t next;

	if (now_ms() < next)
		return;
	next = now_ms() + REFRESH_MS;
	bool due = keys_expire();
	if (files_changed() || due || outage.status != TLSSEP_STATUS_OK) {
		generation++;
		sources_forget();
		reload();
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
	return state_serves(error) ? select_stanza(current, host, error) : NULL;
}
