/* Starting a child so that it stays under tlssep run. All of this is safe after vfork(). */
#ifndef PRELOAD_GUARD_CHILD_H
#define PRELOAD_GUARD_CHILD_H

#include "channel/util.h"

#include <spawn.h>

enum child_way {
	CHILD_EXEC,
	CHILD_EXEC_OR_SHELL, /* a file in no known format is given to sh, as by execvp() */
	CHILD_EXEC_DESCRIPTOR,
	CHILD_SPAWN,
};

struct child {
	enum child_way way;
	const char *path;
	char *const *arguments, *const *environment;

	int fd; /* for CHILD_EXEC_DESCRIPTOR; path then leads to it through /proc */

	/* For CHILD_SPAWN. */
	__typeof__(posix_spawn) *spawn; /* or pidfd_spawn(), which takes the same types */
	int *ret_child;
	const posix_spawn_file_actions_t *actions;
	const posix_spawnattr_t *attributes;
	bool changes_directory; /* the actions may, and then a relative path means another file */
};

/* Gives an errno value, or 0 after a spawn. */
MUST_CHECK int child_start(const struct child *child);

/* Why no child of this process can get the preload, or NULL. */
const char *child_obstacle(void);

/* Whether this program is exempt, and may start a child despite an obstacle. If not, says so. */
MUST_CHECK bool child_may_escape(const char *path, const char *obstacle);

#endif
