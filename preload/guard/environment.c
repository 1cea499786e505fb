#include "preload/guard/environment.h"

#include "preload/guard/exempt.h"
#include "preload/guard/launcher.h"
#include "preload/guard/list.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define PRELOAD_PREFIX "LD_PRELOAD="

enum { CONFIG, SOCKET, DECORATOR, PROFILE, EXEMPT, VARIABLES };

static const char *const prefixes[VARIABLES] = {
	[CONFIG] = "TLSSEP_CONFIG=",       [SOCKET] = "TLSSEP_SOCKET=",
	[DECORATOR] = "TLSSEP_DECORATOR=", [PROFILE] = "TLSSEP_PROFILE=",
	[EXEMPT] = (EXEMPT_VARIABLE "="),
};

/* Copies, because a program may overwrite the originals to change its title. */
static const char *inherited[VARIABLES];
static const char *preload;
static char launcher[PATH_MAX];

/* Whether a setting has the name of another, or of a prefix such as "NAME=". */
static bool same_name(const char *setting, const char *other)
{
	return strncmp(setting, other, strcspn(other, "=") + 1) == 0;
}

/* If there are several, the last, which is the one that the loader uses. */
static const char *find_setting(char *const environment[], const char *prefix)
{
	const char *found = NULL;

	for (size_t i = 0; environment && environment[i]; i++)
		if (same_name(environment[i], prefix))
			found = environment[i];
	return found;
}

static void record(void)
{
	Dl_info library;

	for (size_t i = 0; i < VARIABLES; i++) {
		const char *setting = find_setting(environ, prefixes[i]);

		if (!setting)
			continue;
		inherited[i] = strdup(setting);
		if (!inherited[i])
			inherited[i] = setting;
	}

	if (!dladdr(launcher, &library))
		abort();
	preload = library.dli_fname;
	const char *slash = strrchr(preload, '/');
	int directory_length = slash ? (int)(slash + 1 - preload) : 0;
	snprintf(launcher, sizeof launcher, "%.*s" LAUNCHER_NAME, directory_length, preload);
}

/* Another library's constructor may start a child before ours has run. */
__attribute__((constructor)) static void record_once(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, record);
}

const char *preload_path(void)
{
	record_once();
	return preload;
}

const char *launcher_path(void)
{
	record_once();
	return launcher;
}

static bool add_preload(char *const environment[], struct additions *additions)
{
	const char *setting = find_setting(environment, PRELOAD_PREFIX);
	const char *others = setting ? setting + strlen(PRELOAD_PREFIX) : "";

	if (list_holds(others, ": ", preload))
		return true;
	/* Others keep their place in front, as the sanitizers' runtimes demand. */
	int length = snprintf(additions->preloads, sizeof additions->preloads,
	                      PRELOAD_PREFIX "%s%s%s", others, *others ? ":" : "", preload);
	additions->item[additions->count++] = additions->preloads;
	return length < (int)sizeof additions->preloads;
}

bool environment_lacks(char *const environment[], struct additions *ret)
{
	/* These two exclude each other, so a child that is given either gets neither of ours. */
	bool has_policy = find_setting(environment, prefixes[CONFIG]) ||
	                  find_setting(environment, prefixes[SOCKET]);

	record_once();
	ret->count = 0;
	for (size_t i = 0; i < VARIABLES; i++) {
		if (has_policy && (i == CONFIG || i == SOCKET))
			continue;
		if (inherited[i] && !find_setting(environment, prefixes[i]))
			ret->item[ret->count++] = inherited[i];
	}
	return add_preload(environment, ret);
}

size_t environment_room(char *const environment[])
{
	size_t count = 0;

	while (environment && environment[count])
		count++;
	return count + ADDITIONS_MAX + 1;
}

static bool is_replaced(const char *setting, const struct additions *additions)
{
	for (size_t i = 0; i < additions->count; i++)
		if (same_name(setting, additions->item[i]))
			return true;
	return false;
}

void environment_merge(char *const environment[], const struct additions *additions, char *ret[])
{
	size_t count = 0;

	for (size_t i = 0; environment && environment[i]; i++)
		if (!is_replaced(environment[i], additions))
			ret[count++] = environment[i];
	for (size_t i = 0; i < additions->count; i++)
		ret[count++] = (char *)additions->item[i];
	ret[count] = NULL;
}
