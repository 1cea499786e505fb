/*
 * What a child's environment needs so that the child stays under tlssep run: the preload, and the
 * variables that choose the policy, as they were when this program started.
 */
#ifndef PRELOAD_GUARD_ENVIRONMENT_H
#define PRELOAD_GUARD_ENVIRONMENT_H

#include "channel/util.h"

#include <limits.h>

#define ADDITIONS_MAX 8

/* Settings of the form NAME=VALUE. Each replaces any other of its name. */
struct additions {
	const char *item[ADDITIONS_MAX];
	size_t count;
	char preloads[PATH_MAX]; /* holds the item for LD_PRELOAD */
};

/* The absolute paths of the preload, and of the launcher beside it. */
const char *preload_path(void);
const char *launcher_path(void);

/* What an environment lacks. It may be NULL. False if its LD_PRELOAD is too long to add to. */
MUST_CHECK bool environment_lacks(char *const environment[], struct additions *ret);

/* The number of pointers that environment_merge() needs room for. */
size_t environment_room(char *const environment[]);
void environment_merge(char *const environment[], const struct additions *additions, char *ret[]);

#endif
