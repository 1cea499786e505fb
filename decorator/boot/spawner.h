/* The spawner, which starts all the other processes of one context. */
#ifndef DECORATOR_BOOT_SPAWNER_H
#define DECORATOR_BOOT_SPAWNER_H

#include "decorator/process/caller.h"

#include <stdnoreturn.h>

/* Starts OpenSSL, so that no child has to start it again. It needs no caller yet. */
void spawner_prepare(void);

noreturn void spawner_run(const struct caller *caller);

#endif
