/* The entry points of the worker. */
#ifndef DECORATOR_DECORATOR_H
#define DECORATOR_DECORATOR_H

#include "decorator/process/caller.h"
#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"

noreturn void worker_run(void);

/* Does the part of a worker's start-up that needs files, once for all of them. */
void worker_prepare(void);

#endif
