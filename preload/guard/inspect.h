/*
 * Looking at a program before it starts, since the loader ignores a preload that it cannot apply.
 * Nothing here uses the heap, so it may run after vfork().
 */
#ifndef PRELOAD_GUARD_INSPECT_H
#define PRELOAD_GUARD_INSPECT_H

#include "channel/util.h"

#include <limits.h>

#define SCRIPT_LINE_MAX 256 /* what the kernel reads of a script */

enum program_kind {
	PROGRAM_ORDINARY,   /* it gets the preload, and calls the C library */
	PROGRAM_UNSEEN,     /* the hooks would not see its system calls */
	PROGRAM_PRIVILEGED, /* it gains rights, so the loader ignores preloads */
	PROGRAM_NOT_ELF,    /* only a shell or binfmt_misc could run it */
	PROGRAM_INVALID,    /* it cannot be started at all */
};

struct inspection {
	enum program_kind kind;
	const char *reason; /* unless it is ordinary: a clause such as "it is statically linked" */
	int error;          /* if it is invalid: what execve() would say */
	const char *path;   /* of the file that these are about: the program or its interpreter */
	char interpreter[SCRIPT_LINE_MAX];
};

void inspect_program(const char *path, struct inspection *ret);

/* Finds a program as execvp() would. Gives 0 or an errno value. */
MUST_CHECK int find_program(const char *name, char ret[static PATH_MAX]);

#endif
