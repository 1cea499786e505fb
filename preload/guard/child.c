#include "preload/guard/child.h"

#include "preload/guard/environment.h"
#include "preload/guard/exempt.h"
#include "preload/guard/inspect.h"
#include "preload/guard/launcher.h"
#include "preload/guard/libc.h"
#include "preload/guard/self.h"
#include "preload/preload.h"

#include <alloca.h>
#include <fcntl.h>
#include <string.h>

static int start_as_given(const struct child *child)
{
	switch (child->way) {
	case CHILD_EXEC:
		libc()->execve(child->path, child->arguments, child->environment);
		break;
	case CHILD_EXEC_OR_SHELL:
		libc()->execvpe(child->path, child->arguments, child->environment);
		break;
	case CHILD_EXEC_DESCRIPTOR:
		libc()->fexecve(child->fd, child->arguments, child->environment);
		break;
	case CHILD_SPAWN:
		return child->spawn(child->ret_child, child->path, child->actions,
		                    child->attributes, child->arguments, child->environment);
	}
	return errno;
}

/* The environment is built on the stack, since the parent of a vfork() would be left any other. */
static int start_with(struct child child, const struct additions *additions)
{
	if (additions->count > 0) {
		char **merged = alloca(environment_room(child.environment) * sizeof *merged);

		environment_merge(child.environment, additions, merged);
		child.environment = merged;
	}
	return start_as_given(&child);
}

/* It is kept out of line, so that an ordinary child does not pay for its stack frame. */
__attribute__((noinline)) static int start_launcher(struct child child, struct additions additions)
{
	char setting[sizeof LAUNCHER_VARIABLE "=" + PATH_MAX];
	AUTO_CLOSE int copy = -1;

	if (child.way == CHILD_EXEC_DESCRIPTOR) {
		/* The program's own descriptor may close on exec. */
		copy = fcntl(child.fd, F_DUPFD, STDERR_FILENO + 1);
		if (copy < 0)
			return errno;
		snprintf(setting, sizeof setting, LAUNCHER_VARIABLE "=/proc/self/fd/%d", copy);
	} else {
		snprintf(setting, sizeof setting, LAUNCHER_VARIABLE "=%s", child.path);
	}
	additions.item[additions.count++] = setting;

	child.path = launcher_path();
	if (child.way != CHILD_SPAWN)
		child.way = CHILD_EXEC;
	if (access(child.path, X_OK) < 0) {
		int error = errno;

		complain("cannot run %s: %s", child.path, strerrordesc_np(error));
		return error;
	}
	return start_with(child, &additions);
}

/* libtlssep starts it under this name and with no environment, and it refuses to have one. */
static bool is_decorator(const struct child *child)
{
	if (child->environment && child->environment[0])
		return false;
	if (!child->arguments || !child->arguments[0])
		return false;
	return strcmp(child->arguments[0], "tlssep-decorator") == 0;
}

const char *child_obstacle(void)
{
	if (getuid() != geteuid() || getgid() != getegid())
		return "the loader ignores preloads while the real and effective IDs differ";
	if (access(preload_path(), R_OK) < 0)
		return "the preload cannot be read from here";
	return NULL;
}

bool child_may_escape(const char *path, const char *obstacle)
{
	if (self_is_exempt())
		return true;
	complain("cannot intercept %s: %s; " EXEMPT_ADVICE, path, obstacle, self_path());
	return false;
}

int child_start(const struct child *child)
{
	struct inspection inspection;
	struct additions additions;

	if (!child->path)
		return EFAULT;
	if (is_decorator(child))
		return start_as_given(child);

	/* Only the launcher can look at such a program, because it runs after the actions. */
	bool out_of_sight = child->changes_directory && child->path[0] != '/';
	inspect_program(child->path, &inspection);
	if (inspection.kind == PROGRAM_INVALID && !out_of_sight)
		return inspection.error;

	const char *obstacle = child_obstacle();
	if (obstacle)
		return child_may_escape(child->path, obstacle) ? start_as_given(child) : EPERM;

	if (!environment_lacks(child->environment, &additions))
		return E2BIG;
	if (out_of_sight || inspection.kind == PROGRAM_UNSEEN ||
	    inspection.kind == PROGRAM_PRIVILEGED)
		return start_launcher(*child, additions);
	return start_with(*child, &additions);
}
