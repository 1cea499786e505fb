/* What belongs to the whole process: its decorator and its lock. */
#include "preload/preload.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tlssep_context_t context;
static bool initialised;

void process_lock(void)
{
	pthread_mutex_lock(&lock);
}

void process_unlock(void)
{
	pthread_mutex_unlock(&lock);
}

static void forget_decorator(void)
{
	if (initialised)
		tlssep_terminate(&context);
	initialised = false;
}

/*
 * A child could use its parent's decorator, but the program does not know that it has one. It may
 * close our descriptors, or change its user and expect to lose the old one's keys.
 */
static void enter_child(void)
{
	forget_decorator();
	process_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(process_lock, process_unlock, enter_child);
}

/* Starts a decorator if there is none yet, or if the last one is gone. Needs the lock. */
static tlssep_status_t need_decorator(void)
{
	static const tlssep_context_options_t options = { .flags = TLSSEP_PREFER_SERVICE };

	if (initialised && tlssep_mode(&context, NULL) != TLSSEP_STATUS_LOST)
		return TLSSEP_STATUS_OK;

	forget_decorator();
	tlssep_status_t status = tlssep_init_with(&context, &options);
	initialised = status == TLSSEP_STATUS_OK;
	return status;
}

tlssep_status_t process_start(const tlssep_options_t *options, tlssep_desc_t *desc)
{
	process_lock();
	tlssep_status_t status = need_decorator();
	if (status == TLSSEP_STATUS_OK)
		status = tlssep_start(&context, -1, options, desc);
	process_unlock();
	return status;
}
