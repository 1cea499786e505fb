/* The spawner, which starts all the other processes of one context. */
#ifndef DECORATOR_BOOT_SPAWNER_H
#define DECORATOR_BOOT_SPAWNER_H

#include "decorator/process/caller.h"

#include <stdnoreturn.h>

noreturn void spawner_run(const struct caller *caller);

#endif
