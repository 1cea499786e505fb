#include "processes.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

/* The start of a file in /proc, with a NUL after it; empty once the process is gone. */
struct entry {
	size_t size;
	char text[4096];
};

static int open_entry(pid_t pid, const char *name)
{
	char path[64];

	must(snprintf(path, sizeof path, "/proc/%d/%s", pid, name));
	return open(path, O_RDONLY | O_CLOEXEC);
}

static struct entry read_entry(pid_t pid, const char *name)
{
	struct entry entry = { 0 };
	int fd = open_entry(pid, name);

	if (fd >= 0) {
		ssize_t size = read(fd, entry.text, sizeof entry.text - 1);
		entry.size = size > 0 ? (size_t)size : 0;
		close(fd);
	}
	return entry;
}

struct processes find_processes(const char *path, const char *name)
{
	struct processes found = { 0 };
	DIR *proc = fdopendir(must(open("/proc", O_RDONLY | O_CLOEXEC)));

	for (struct dirent *item; proc && (item = readdir(proc));) {
		pid_t pid = (pid_t)strtol(item->d_name, NULL, 10);
		struct entry comm = read_entry(pid, "comm");
		if (comm.size == 0 || strncmp(comm.text, name, strlen(name)) != 0)
			continue;

		/* A zombie has no arguments. */
		struct entry arguments = read_entry(pid, "cmdline");
		if (memmem(arguments.text, arguments.size, path, strlen(path))) {
			assert_in_range(found.count, 0, COUNT(found.pid) - 1);
			found.pid[found.count++] = pid;
		}
	}
	must(proc ? closedir(proc) : -1);
	return found;
}

struct processes own_processes(const char *name)
{
	const char *path = getenv("TLSSEP_CONFIG");

	if (!path)
		abort();
	return find_processes(path, name);
}

pid_t own_process(const char *name)
{
	struct processes found;

	assert_soon((found = own_processes(name)).count == 1);
	return found.pid[0];
}

static bool has_state(pid_t pid, const char *line)
{
	return strstr(read_entry(pid, "status").text, line) != NULL;
}

void kill_process(pid_t pid)
{
	must(kill(pid, SIGKILL));

	/* Its descriptors stay open until its last thread is gone. */
	assert_soon(read_entry(pid, "status").size == 0 ||
	            (has_state(pid, "State:\tZ") && has_state(pid, "Threads:\t1\n")));
}

void stop_process(pid_t pid)
{
	must(kill(pid, SIGSTOP));
	assert_soon(has_state(pid, "State:\tT"));
}

int count_descriptors(pid_t pid)
{
	DIR *fds = fdopendir(must(open_entry(pid, "fd")));
	int count = 0;

	for (struct dirent *item; fds && (item = readdir(fds));)
		count += item->d_name[0] != '.';
	must(fds ? closedir(fds) : -1);
	return count;
}

int count_mappings(pid_t pid)
{
	int fd = must(open_entry(pid, "maps"));
	char text[4096];
	int count = 0;

	for (int size; (size = must(read(fd, text, sizeof text))) > 0;)
		for (int i = 0; i < size; i++)
			count += text[i] == '\n';
	must(close(fd));
	return count;
}

long resident_kib(pid_t pid)
{
	struct entry statm = read_entry(pid, "statm");
	long pages = strtol(statm.text + strcspn(statm.text, " "), NULL, 10);

	assert_true(pages > 0);
	return pages * (getpagesize() / KIB);
}
