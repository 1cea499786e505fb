/* Who is served, according to the kernel and to whoever started the decorator. */
#ifndef DECORATOR_PROCESS_CALLER_H
#define DECORATOR_PROCESS_CALLER_H

#include "tlssep.h"

#include <sys/types.h>

struct caller {
	tlssep_mode_t mode;
	uid_t uid;
	gid_t *groups; /* the primary one too */
	size_t group_count;
	const char *config;        /* same-user mode: the whole policy, or NULL for the system's */
	const char *bound_profile; /* service mode: the profile that this socket grants, or NULL */
};

#endif
