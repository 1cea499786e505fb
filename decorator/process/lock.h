/* Holding a mutex until the end of a scope. */
#ifndef DECORATOR_PROCESS_LOCK_H
#define DECORATOR_PROCESS_LOCK_H

#include <pthread.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration */
#define HOLD(mutex) \
	__attribute__((cleanup(release_mutex), unused)) pthread_mutex_t *held = acquire_mutex(mutex)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline pthread_mutex_t *acquire_mutex(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void release_mutex(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

#endif
