/*
 * What becomes of a system call that a sandbox forbids: it fails with ENOSYS, and is logged once
 * for each context and kind of process.
 *
 * The kernel raises SIGSYS in place of the call. The handler notes the call in a short list that
 * all the processes of a context share, and the keeper logs what is new there. A process that
 * lies in that list gains as many false lines as the list is long, and can hide true ones.
 */
#ifndef DECORATOR_PROCESS_FORBIDDEN_H
#define DECORATOR_PROCESS_FORBIDDEN_H

#include "decorator/process/sandbox.h"

#include <sys/un.h>

/* Elsewhere we do not know which register takes the result, so a call fails without a line. */
#if defined(__x86_64__) || defined(__aarch64__) || defined(__arm__)
#define FORBIDDEN_CALLS_ARE_LOGGED 1
#else
#define FORBIDDEN_CALLS_ARE_LOGGED 0
#endif

/* Makes the list and installs the handler. The spawner calls it before it forks. */
void forbidden_prepare_or_die(void);

/* Says whose calls this process will note from now on. */
void forbidden_set_process(enum sandbox process);

/* For builds under test: a forbidden call then ends its process, with a line on standard error. */
void forbidden_make_fatal(void);

/*
 * In the keeper: lines go from this datagram socket to this address, and name the caller as `who`.
 * Call it again when the address changes, from one thread at a time. The keeper's own calls are
 * then logged at once, because the library that made one may abort next.
 */
void forbidden_log_to(int socket, const struct sockaddr_un *address, const char *who);

/* In the keeper: logs the calls that were noted since. With none, it makes no system call. */
void forbidden_log_new(void);

#endif
