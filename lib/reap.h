/*
 * Reaping the processes of a decorator that the library started.
 *
 * The child that we start makes a session, forks the spawner and exits, so the rest of the
 * decorator normally belongs to init. A program that is PID 1 or a subreaper inherits it instead.
 * A decorator is named here by that child's id, which is also its session and its process group.
 */
#ifndef LIB_REAP_H
#define LIB_REAP_H

#include <stdint.h>
#include <sys/types.h>

/* Reaps the child itself. It is killed if it has not exited by the deadline. */
void reap_child(pid_t child, int64_t deadline);

/*
 * Reaps what we inherited of a decorator whose context socket we have closed; 0 is no decorator.
 * One that does not end within a moment is left for reap_lingering().
 */
void reap_decorator(pid_t decorator);

/* Reaps the lingering decorators that have ended since. Never waits. */
void reap_lingering(void);

#endif
