#include "decorator/worker/base/events.h"

#include "decorator/process/process.h"

static int epoll = -1;
static struct epoll_event batch[256];
static int batch_size;

bool events_start(void)
{
	epoll = epoll_create1(0);
	return epoll >= 0;
}

static bool control(int operation, int fd, uint32_t events, struct watch *watch)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return epoll_ctl(epoll, operation, fd, &event) == 0;
}

bool events_watch(int fd, uint32_t events, struct watch *watch)
{
	return control(EPOLL_CTL_ADD, fd, events, watch);
}

bool events_change(int fd, uint32_t events, struct watch *watch)
{
	return control(EPOLL_CTL_MOD, fd, events, watch);
}

void events_forget(int fd)
{
	if (fd >= 0)
		control(EPOLL_CTL_DEL, fd, 0, NULL);
}

bool events_collect(int timeout)
{
	batch_size = epoll_wait(epoll, batch, COUNT(batch), timeout);
	if (batch_size < 0 && errno != EINTR)
		die_errno("the worker cannot wait for events");
	return batch_size > 0;
}

void events_dispatch(void)
{
	for (int i = 0; i < batch_size; i++) {
		const struct watch *watch = batch[i].data.ptr;

		watch->ready(watch->owner, batch[i].events);
	}
	batch_size = 0;
}
