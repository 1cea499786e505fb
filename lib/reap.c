#include "lib/reap.h"

#include "channel/util.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

/* A decorator with nothing left to do ends in about a millisecond, unless the machine is busy. */
#define MOMENT_MS 250

struct lingering {
	struct lingering *next;
	pid_t decorator;
};

/* It has no lock, so a fork in another thread cannot leave it locked. */
static struct lingering *_Atomic lingering;

/* waitid(2) has no timeout, and the program's signals are not ours to use. So we poll. */
static void pause_briefly(void)
{
	nanosleep(&(struct timespec){ .tv_nsec = 500000 }, NULL);
}

/* The program may have reaped the child already, which is as good. */
static bool reap_child_by(pid_t child, int64_t deadline)
{
	while (waitpid(child, NULL, WNOHANG) == 0) {
		if (now_ms() >= deadline)
			return false;
		pause_briefly();
	}
	return true;
}

void reap_child(pid_t child, int64_t deadline)
{
	if (reap_child_by(child, deadline))
		return;
	kill(child, SIGKILL);
	reap_child_by(child, deadline_in(MOMENT_MS));
}

/* Returns true once no process of this decorator is our child. */
static bool reap_ended(pid_t decorator)
{
	for (;;) {
		siginfo_t ended = { 0 };

		if (waitid(P_PGID, (id_t)decorator, &ended, WEXITED | WNOHANG | WNOWAIT) < 0)
			return true;
		if (ended.si_pid == 0)
			return false;
		/*
		 * The id may have been reused, if the program has reaped the decorator itself.
		 * A child that the program forked is in our session or leads its own.
		 */
		if (ended.si_pid == decorator || getsid(ended.si_pid) != decorator)
			return true;
		waitpid(ended.si_pid, NULL, WNOHANG);
	}
}

static void remember(struct lingering *entry)
{
	entry->next = atomic_load(&lingering);
	while (!atomic_compare_exchange_weak(&lingering, &entry->next, entry))
		continue;
}

void reap_decorator(pid_t decorator)
{
	int64_t deadline = deadline_in(MOMENT_MS);

	if (decorator == 0)
		return;
	while (now_ms() < deadline) {
		if (reap_ended(decorator))
			return;
		pause_briefly();
	}

	struct lingering *entry = malloc(sizeof *entry);
	if (!entry)
		return;
	entry->decorator = decorator;
	remember(entry);
}

void reap_lingering(void)
{
	struct lingering *rest = atomic_exchange(&lingering, NULL);

	while (rest) {
		struct lingering *entry = rest;

		rest = entry->next;
		if (reap_ended(entry->decorator))
			free(entry);
		else
			remember(entry);
	}
}
