/*
 * The decorator's real processes, with a test's code in place of their own once they are in their
 * sandboxes. The linker's --wrap makes the change; see meson.build.
 */
#ifndef BOUNDARY_ROGUE_H
#define BOUNDARY_ROGUE_H

#include "internal.h"

#include "decorator/process/caller.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"

struct rogue {
	struct caller caller;  /* its config is $TLSSEP_CONFIG; same-user mode by default */
	const char *profile;   /* may be NULL */
	void (*prepare)(void); /* runs before any sandbox; may be NULL */
	enum sandbox where;
	void (*act)(void); /* runs there; may be NULL */
};

/* Returns, once act() has, the worker's socket to the keeper. The keeper ends when it closes. */
int rogue_run(const struct rogue *rogue);

/* Passes over notices, and leaves the answer ready for reading at its status. */
bool receive_answer(int keeper, struct message *answer, struct fds *ret_fds);

#endif
