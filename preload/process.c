/* What belongs to the whole process: its decorator, its lock and its standard error. */
#include "preload/preload.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tlssep_context_t context;
static bool initialised;

void complain(const char *format, ...)
{
	int saved = errno;
	char line[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "tlssep: %s\n", line);
	errno = saved;
}

void complain_unsupported(const char *what)
{
	complain("%s is not supported under tlssep run", what);
}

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

tlssep_status_t process_start(const tlssep_options_t *options, tlssep_desc_t *desc)
{
	process_lock();
	if (initialised && tlssep_mode(&context, NULL) == TLSSEP_STATUS_LOST)
		forget_decorator();
	tlssep_status_t status = initialised ? TLSSEP_STATUS_OK : tlssep_init(&context);
	initialised = status == TLSSEP_STATUS_OK;
	if (initialised)
		status = tlssep_start(&context, -1, options, desc);
	process_unlock();
	return status;
}
