#include "channel/start.h"

#include "channel/protocol.h"
#include "paths.h"

#include <spawn.h>

const char *variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

static const char *decorator_path(void)
{
	return variable("TLSSEP_DECORATOR") ?: DECORATOR_PATH;
}

void error_set_fork(struct error *error, const char *what)
{
	if (errno == EAGAIN)
		error_set(error, TLSSEP_STATUS_LIMIT,
		          "%s: too many processes for RLIMIT_NPROC or the cgroup's pids.max", what);
	else
		error_set_errno(error, what);
}

/* Returns an error number, as posix_spawn(3) does. */
static int spawn_decorator(int socket, pid_t *ret_child)
{
	const char *config = variable("TLSSEP_CONFIG");
	const char *arguments[] = { "tlssep-decorator", config ? "--config" : NULL, config, NULL };
	char *no_environment[] = { NULL };
	posix_spawn_file_actions_t actions;

	int failure = posix_spawn_file_actions_init(&actions);
	if (failure)
		return failure;
	failure = posix_spawn_file_actions_adddup2(&actions, socket, CONTEXT_FD);
	if (!failure)
		failure = posix_spawn(ret_child, decorator_path(), &actions, NULL,
		                      (char **)arguments, no_environment);
	posix_spawn_file_actions_destroy(&actions);
	return failure;
}

bool start_decorator(int socket, pid_t *ret_child, struct error *error)
{
	int failure = spawn_decorator(socket, ret_child);

	if (!failure)
		return true;
	errno = failure;
	if (failure == EAGAIN || failure == ENOMEM || failure == EMFILE || failure == ENFILE) {
		error_set_fork(error, "cannot start the decorator");
		return false;
	}
	return fail(error, TLSSEP_STATUS_LOST, "cannot start the decorator %s: %m",
	            decorator_path());
}
