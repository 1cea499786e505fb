/*
 * A worker does the TLS for one lane, on one thread. It parses all that comes from the network and
 * from the application, and so it has no private key and no way to open anything.
 */
#ifndef DECORATOR_WORKER_WORKER_H
#define DECORATOR_WORKER_WORKER_H

#include <stdnoreturn.h>

/* Does the part of a worker's start-up that needs files, once for all of them. */
void worker_prepare(void);

noreturn void worker_run(void);

#endif
