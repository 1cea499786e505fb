/* What every process of the decorator needs: its fixed descriptors, a clean start, and dying. */
#ifndef DECORATOR_PROCESS_PROCESS_H
#define DECORATOR_PROCESS_PROCESS_H

#include "channel/message.h"
#include "channel/protocol.h"

#include <stdnoreturn.h>
#include <sys/types.h>

/*
 * Each process has the application on CONTEXT_FD: the context socket, or a worker's lane socket.
 * A resolver has its worker there. The spawner and the workers have the keeper on KEEPER_FD, and
 * the keeper has the spawner there.
 */
#define KEEPER_FD 4

/* In a keeper of the service, this leads to the listener. In any other it is /dev/null. */
#define SERVICE_LOG_FD STDOUT_FILENO

/* Leaves the reason with the application or, if there is none, on standard error. */
noreturn void die(tlssep_status_t status, const char *format, ...) PRINTF(2, 3);
noreturn void die_errno(const char *what);
noreturn void die_fork(const char *what);

/*
 * Whether little more memory can be mapped. Libraries report a shortage as all sorts of other
 * failures, or not at all, so ask this before blaming their input.
 */
bool memory_is_short(void);
void die_if_memory_is_short(const char *who);

/* Leaves a failure on a socket, for whoever may be listening. */
void error_send(int socket, const struct error *error);

void reset_inherited_state_or_die(void);

/* Puts /dev/null on 0, 1 and 2, so that we hold neither the caller's pipes nor its terminal. */
void detach_from_stdio_or_die(void);

/* The same, but keeps SERVICE_LOG_FD. */
void detach_from_stdio_but_log_or_die(void);

void move_fd_or_die(int from, int to);

/*
 * Moves a descriptor above KEEPER_FD, and returns it or -1. The listener must keep CONTEXT_FD free,
 * or die() would take what is there for a caller.
 */
int above_fixed_fds(int fd);

/* Forks, and names the child for ps(1). */
pid_t fork_named(const char *name);

#endif
