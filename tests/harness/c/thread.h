/* Threads that may assert: from the first one on, any failure ends the program. */
#ifndef SUPPORT_THREAD_H
#define SUPPORT_THREAD_H

#include <pthread.h>

#include "tlssep.h"

pthread_t start_thread(void *(*function)(void *), void *argument);
void join_thread(pthread_t thread);

/* The other end of a blocking call: after `delay` ms, expects these bytes on desc. */
struct reader {
	tlssep_desc_t *desc;
	const void *bytes;
	int size;
	int delay;
};

pthread_t start_reader(struct reader *reader);

#endif
