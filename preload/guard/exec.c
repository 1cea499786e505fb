/* The exec and spawn functions. The C library's call one another directly, so each needs a hook. */
#include "preload/guard/child.h"
#include "preload/guard/inspect.h"
#include "preload/guard/libc.h"
#include "preload/preload.h"

#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>

/* The actions of a spawn cannot be read back, so we note whether any ever changed directory. */
static _Atomic bool actions_change_directory;

static int fail_with(int error)
{
	errno = error;
	return -1;
}

HOOK int execve(const char *path, char *const arguments[], char *const environment[])
{
	struct child child = {
		.way = CHILD_EXEC,
		.path = path,
		.arguments = arguments,
		.environment = environment,
	};

	return fail_with(child_start(&child));
}

HOOK int execv(const char *path, char *const arguments[])
{
	return execve(path, arguments, environ);
}

HOOK int execvpe(const char *name, char *const arguments[], char *const environment[])
{
	char path[PATH_MAX];
	struct child child = {
		.way = CHILD_EXEC_OR_SHELL,
		.path = path,
		.arguments = arguments,
		.environment = environment,
	};
	int error = find_program(name, path);

	if (error != 0)
		return fail_with(error);
	return fail_with(child_start(&child));
}

HOOK int execvp(const char *name, char *const arguments[])
{
	return execvpe(name, arguments, environ);
}

HOOK int fexecve(int fd, char *const arguments[], char *const environment[])
{
	char path[sizeof "/proc/self/fd/-2147483648"];
	struct child child = {
		.way = CHILD_EXEC_DESCRIPTOR,
		.path = path,
		.arguments = arguments,
		.environment = environment,
		.fd = fd,
	};

	if (fcntl(fd, F_GETFD) < 0)
		return -1;
	snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	return fail_with(child_start(&child));
}

HOOK int execveat(int directory, const char *path, char *const arguments[],
                  char *const environment[], int flags)
{
	bool no_follow = flags & AT_SYMLINK_NOFOLLOW;

	if (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
		return fail_with(EINVAL);
	if (!*path && flags & AT_EMPTY_PATH)
		return fexecve(directory, arguments, environment);

	struct stat file;
	if (no_follow && fstatat(directory, path, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
	    S_ISLNK(file.st_mode))
		return fail_with(ELOOP);
	if (*path == '/' || directory == AT_FDCWD)
		return execve(path, arguments, environment);

	/* It stays open in the child, because a script's interpreter reads the script from it. */
	AUTO_CLOSE int fd = openat(directory, path, O_PATH);
	if (fd < 0)
		return -1;
	return fexecve(fd, arguments, environment);
}

enum listed { LISTED_PLAIN, LISTED_WITH_ENVIRONMENT, LISTED_IN_PATH };

/* The three functions that take the arguments one by one, up to a NULL. */
static int exec_listed(enum listed kind, const char *program, const char *first, va_list rest)
{
	size_t count = 0;
	va_list copy;

	va_copy(copy, rest);
	for (const char *each = first; each; each = va_arg(copy, const char *))
		count++;
	va_end(copy);

	char **arguments = alloca((count + 1) * sizeof *arguments);
	arguments[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		arguments[i] = va_arg(rest, char *);

	if (kind == LISTED_WITH_ENVIRONMENT)
		return execve(program, arguments, va_arg(rest, char **));
	if (kind == LISTED_IN_PATH)
		return execvp(program, arguments);
	return execv(program, arguments);
}

#define LISTED_HOOK(function, kind) \
	HOOK int function(const char *program, const char *first, ...) \
	{ \
		va_list rest; \
\
		va_start(rest, first); \
		int result = exec_listed(kind, program, first, rest); \
		va_end(rest); \
		return result; \
	}

LISTED_HOOK(execl, LISTED_PLAIN)
LISTED_HOOK(execle, LISTED_WITH_ENVIRONMENT)
LISTED_HOOK(execlp, LISTED_IN_PATH)

static int spawn(__typeof__(posix_spawn) *function, int *ret_child, const char *path,
                 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes,
                 char *const arguments[], char *const environment[])
{
	struct child child = {
		.way = CHILD_SPAWN,
		.path = path,
		.arguments = arguments,
		.environment = environment,
		.spawn = function,
		.ret_child = ret_child,
		.actions = actions,
		.attributes = attributes,
		.changes_directory = actions && actions_change_directory,
	};

	return child_start(&child);
}

HOOK int posix_spawn(pid_t *ret_pid, const char *path, const posix_spawn_file_actions_t *actions,
                     const posix_spawnattr_t *attributes, char *const arguments[],
                     char *const environment[])
{
	return spawn(libc()->posix_spawn, ret_pid, path, actions, attributes, arguments,
	             environment);
}

HOOK int posix_spawnp(pid_t *ret_pid, const char *name, const posix_spawn_file_actions_t *actions,
                      const posix_spawnattr_t *attributes, char *const arguments[],
                      char *const environment[])
{
	char path[PATH_MAX];
	int error = find_program(name, path);

	if (error != 0)
		return error;
	return posix_spawn(ret_pid, path, actions, attributes, arguments, environment);
}

HOOK int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions, const char *path)
{
	actions_change_directory = true;
	return libc()->posix_spawn_file_actions_addchdir_np(actions, path);
}

HOOK int posix_spawn_file_actions_addfchdir_np(posix_spawn_file_actions_t *actions, int fd)
{
	actions_change_directory = true;
	return libc()->posix_spawn_file_actions_addfchdir_np(actions, fd);
}

/* These two came with glibc 2.39. They give a pidfd in place of a process ID. */
#if __GLIBC_PREREQ(2, 39)

HOOK int pidfd_spawn(int *ret_fd, const char *path, const posix_spawn_file_actions_t *actions,
                     const posix_spawnattr_t *attributes, char *const arguments[],
                     char *const environment[])
{
	return spawn(dlsym(RTLD_NEXT, "pidfd_spawn"), ret_fd, path, actions, attributes, arguments,
	             environment);
}

HOOK int pidfd_spawnp(int *ret_fd, const char *name, const posix_spawn_file_actions_t *actions,
                      const posix_spawnattr_t *attributes, char *const arguments[],
                      char *const environment[])
{
	char path[PATH_MAX];
	int error = find_program(name, path);

	if (error != 0)
		return error;
	return pidfd_spawn(ret_fd, path, actions, attributes, arguments, environment);
}

#endif
