/* The worker's epoll set. Each module that owns a descriptor gives a callback for its events. */
#ifndef WORKER_BASE_EVENTS_H
#define WORKER_BASE_EVENTS_H

#include "channel/util.h"

#include <sys/epoll.h>

/* A callback must not free any watch, since the same batch may hold an event for that one. */
struct watch {
	void (*ready)(void *owner, uint32_t events);
	void *owner;
};

/* These set errno on failure. */
MUST_CHECK bool events_start(void);
MUST_CHECK bool events_watch(int fd, uint32_t events, struct watch *watch);
MUST_CHECK bool events_change(int fd, uint32_t events, struct watch *watch);

/* Must come before close(), or epoll would go on reporting a socket that someone else holds. */
void events_forget(int fd);

/* Collects a batch of events, waiting as epoll_wait(2) does. Returns whether there is any. */
bool events_collect(int timeout);

/* Calls the callbacks for that batch. */
void events_dispatch(void);

#endif
