#include "preload/guard/lock.h"

#include <pthread.h>
#include <signal.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sigset_t holder_signals; /* the mask that the holder had before */

/* Signals are blocked meanwhile, because a handler may call write() or connect(). */
void guard_lock(void)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	pthread_mutex_lock(&lock);
	holder_signals = before;
}

void guard_unlock(void)
{
	sigset_t before = holder_signals;

	pthread_mutex_unlock(&lock);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/*
 * The holder of process_lock() may take this lock, so fork() must take this one last. It runs the
 * handlers in the reverse of the order in which they were registered, hence the priority.
 */
__attribute__((constructor(101))) static void watch_forks(void)
{
	pthread_atfork(guard_lock, guard_unlock, guard_unlock);
}
