/* The functions that our hooks stand in front of: the C library's, or another preload's. */
#ifndef PRELOAD_GUARD_LIBC_H
#define PRELOAD_GUARD_LIBC_H

#include <netdb.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#define LIBC_FUNCTIONS(X) \
	X(connect) \
	X(execve) \
	X(execvpe) \
	X(fexecve) \
	X(getaddrinfo) \
	X(gethostbyname) \
	X(gethostbyname2) \
	X(gethostbyname2_r) \
	X(gethostbyname_r) \
	X(popen) \
	X(posix_spawn) \
	X(posix_spawn_file_actions_addchdir_np) \
	X(posix_spawn_file_actions_addfchdir_np) \
	X(send) \
	X(sendmmsg) \
	X(sendmsg) \
	X(sendto) \
	X(system) \
	X(write) \
	X(writev)

struct libc {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT: a member's name takes no brackets */
	LIBC_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* These are here so that libc() can be inline, since every write() calls it. */
extern struct libc libc_functions;
extern _Atomic bool libc_found;
void libc_find(void);

/* The functions are found when the preload is loaded, so this is safe in a signal handler. */
static inline const struct libc *libc(void)
{
	/* Another library's constructor may call a hook before ours has run. */
	if (!libc_found)
		libc_find();
	return &libc_functions;
}

#endif
