/* What /proc tells about the test and its own decorators. */
#ifndef SUPPORT_PROCESSES_H
#define SUPPORT_PROCESSES_H

#include <sys/types.h>

struct processes {
	int count;
	pid_t pid[256];
};

/* The live processes whose name starts with `name` and which have `path` in an argument. */
struct processes find_processes(const char *path, const char *name);

/* Those of the decorator that $TLSSEP_CONFIG configures, such as "tlssep-worker"; "" for all. */
struct processes own_processes(const char *name);

/* Waits until there is exactly one of that name. */
pid_t own_process(const char *name);

/* These return once the signal has taken effect. */
void kill_process(pid_t pid);
void stop_process(pid_t pid);

/* For a decorator, which is undumpable, the first two need root. */
int count_descriptors(pid_t pid);
int count_mappings(pid_t pid);
long resident_kib(pid_t pid);

#endif
