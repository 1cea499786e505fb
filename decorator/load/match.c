#include "decorator/load/match.h"

#include <limits.h>
#include <search.h>
#include <string.h>
#include <sys/stat.h>

static int compare_paths(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* Most stanzas are for other programs. This tells so with one system call, where it can. */
static bool is_surely_another(const char *path, const char *program)
{
	struct stat node;

	if (lstat(path, &node) < 0)
		return errno == ENOENT || errno == ENOTDIR;
	return !S_ISLNK(node.st_mode) && strcmp(basename(path), basename(program)) != 0;
}

/* Only the administrator's path is resolved. The program's is text that we never look up. */
static enum tristate path_selects(const char *path, struct program *program, struct error *error)
{
	char resolved[PATH_MAX];
	const char *executable = path;

	/* A program keeps its stanza when an upgrade turns a link to its successor. */
	if (tfind(path, &program->matched_paths, compare_paths))
		return IS_TRUE;
	if (!program->path) {
		error_set(
			error, TLSSEP_STATUS_CONFIG,
			"this stanza selects by path, and the program cannot read /proc/self/exe");
		return IS_UNKNOWN;
	}

	if (is_surely_another(path, program->path))
		return IS_FALSE;
	if (realpath(path, resolved)) {
		executable = resolved;
	} else if (errno == ENOENT || errno == ENOTDIR) {
		return IS_FALSE;
	} else if (errno != EACCES) {
		error_set(error, TLSSEP_STATUS_CONFIG, "cannot resolve the path: %m");
		return IS_UNKNOWN;
	}
	if (strcmp(executable, program->path) != 0)
		return IS_FALSE;

	char *copy = strdup(path);
	if (!copy || !tsearch(copy, &program->matched_paths, compare_paths)) {
		free(copy);
		fail_memory(error);
		return IS_UNKNOWN;
	}
	return IS_TRUE;
}

enum tristate stanza_selects(const struct stanza *stanza, const struct caller *caller,
                             struct program *program, struct error *error)
{
	enum tristate by_path = IS_TRUE, by_user = IS_TRUE;

	if (stanza->profile &&
	    (!program->profile || strcmp(stanza->profile, program->profile) != 0))
		return IS_FALSE;
	/* A socket that is bound to a profile may serve a container, with paths and users of its
	 * own. */
	if (caller->bound_profile && (stanza->path || stanza->user))
		return IS_FALSE;
	if (stanza->path)
		by_path = path_selects(stanza->path, program, error);
	if (stanza->user && by_path != IS_FALSE)
		by_user = is_user(stanza->user, caller->uid, error);

	if (by_path == IS_FALSE || by_user == IS_FALSE)
		return IS_FALSE;
	if (by_path == IS_TRUE && by_user == IS_TRUE)
		return IS_TRUE;
	tlssep_status_t cause = error->status;
	fail_at(error, stanza->place, "%s", error->text);
	if (cause == TLSSEP_STATUS_LIMIT)
		error->status = cause;
	return IS_UNKNOWN;
}
