#include "decorator/keeper/pool.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#define THREADS_MAX 1024
#define THREAD_STACK ((size_t)1024 * 1024)
#define IDLE_THREADS_KEPT 2
#define SPARE_THREAD_MS 5000

static int epoll = -1;
static size_t workspace_bytes;
static void *first_workspace;
static atomic_int threads = 1, idle = 1;

bool pool_prepare(size_t workspace_size, struct error *error)
{
	/* Otherwise each thread reserves 64 MiB of address space for a heap of its own. */
	mallopt(M_ARENA_MAX, 1);
	workspace_bytes = workspace_size;
	first_workspace = malloc(workspace_size);
	if (!first_workspace)
		return fail_memory(error);
	epoll = epoll_create1(EPOLL_CLOEXEC);
	if (epoll < 0)
		return fail_errno(error, "the keeper cannot make an epoll set");
	return true;
}

static bool arm(int operation, struct pool_source *source)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLONESHOT, .data.ptr = source };

	return epoll_ctl(epoll, operation, source->fd, &event) == 0;
}

bool pool_add(struct pool_source *source)
{
	return arm(EPOLL_CTL_ADD, source);
}

void pool_resume(struct pool_source *source)
{
	arm(EPOLL_CTL_MOD, source);
}

static void *run_spare_thread(void *workspace);

static bool create_thread(void *workspace)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	int failure = pthread_create(&thread, &attributes, run_spare_thread, workspace);
	pthread_attr_destroy(&attributes);
	return failure == 0;
}

/* If this fails, events wait until a thread is free. */
static void add_thread(void)
{
	void *workspace = NULL;

	idle++;
	if (++threads <= THREADS_MAX)
		workspace = malloc(workspace_bytes);
	if (workspace && create_thread(workspace))
		return;
	free(workspace);
	threads--;
	idle--;
}

/* Returns false if no event came in time. */
static bool serve_one_event(void *workspace, int timeout)
{
	struct epoll_event event;

	if (epoll_wait(epoll, &event, 1, timeout) != 1)
		return false;
	struct pool_source *source = event.data.ptr;
	if (--idle == 0)
		add_thread();
	source->ready(source, workspace);
	idle++;
	return true;
}

static void *run_spare_thread(void *workspace)
{
	while (serve_one_event(workspace, SPARE_THREAD_MS) || idle <= IDLE_THREADS_KEPT)
		continue;
	idle--;
	threads--;
	free(workspace);
	return NULL;
}

void pool_run(void)
{
	for (;;)
		serve_one_event(first_workspace, -1);
}
