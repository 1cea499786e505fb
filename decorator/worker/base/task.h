/*
 * A task is a function that runs on a stack of its own, so that it can wait in the middle of a call
 * into OpenSSL while the worker serves other connections. There is still only one thread: a task
 * runs inside task_run(), until it returns or calls task_wait().
 *
 * Other code runs during a wait, so a task must not keep a pointer into a shared buffer or a cache
 * across one. OpenSSL's error queue is empty afterwards.
 *
 * OpenSSL's SSL_MODE_ASYNC does the same on 32 KiB from malloc(), with no guard page. That is too
 * little for code that parses a peer's certificates.
 */
#ifndef WORKER_BASE_TASK_H
#define WORKER_BASE_TASK_H

#include "channel/error.h"

struct task {
	/* The owner fills in these three, and leaves the rest zero. */
	void (*work)(void *owner);
	void (*woken)(void *owner); /* The owner should call task_run() soon, but not from here. */
	void *owner;

	struct stack *stack; /* NULL unless the work has begun and not returned */
	bool waiting, cancelled;
	int64_t deadline; /* of the wait; the owner calls task_wake() when it passes */
};

/* Begins the work, or continues it if it has been woken. Fails only for lack of a stack. */
MUST_CHECK bool task_run(struct task *task, struct error *error);

/* Whether the work has begun and not yet returned. */
static inline bool task_unfinished(const struct task *task)
{
	return task->stack != NULL;
}

/* Makes this and all later waits fail, and lets the work run to its end. */
void task_cancel(struct task *task);

/* The task that is running, or NULL. */
struct task *task_current(void);

/* In a task, waits for task_wake(). Fails if the task is cancelled. deadline may be NEVER. */
MUST_CHECK bool task_wait(int64_t deadline, struct error *error);
void task_wake(struct task *task);

/* Whether any task is unfinished, and so is waiting for another process. */
bool tasks_unfinished(void);

#endif
