/* The entry points of the keeper and the worker. */
#ifndef DECORATOR_DECORATOR_H
#define DECORATOR_DECORATOR_H

#include "decorator/process/caller.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"

noreturn void keeper_run(const struct caller *caller);
noreturn void worker_run(void);

/* Lets the keeper wipe what OpenSSL frees. Must come before OpenSSL's first allocation. */
void keeper_hook_free(void);

/* Does the part of a worker's start-up that needs files, once for all of them. */
void worker_prepare(void);

#endif
