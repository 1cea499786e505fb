/* Starts a decorator early and holds it for the program, as channel/start.h describes. */
#include "cli/run/head-start.h"

#include "channel/message.h"
#include "channel/start.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* A program that takes longer than this to its first handshake gains little from a head start. */
#define HOLD_MS 1000

/* A head start takes three processes. Under a lower RLIMIT_NPROC, the program may need them. */
#define PROCESSES_MIN 1000

/*
 * The descriptors of the process that holds the decorator: its listening socket, the program's
 * pidfd and /proc directory, and the context socket that it hands over.
 */
enum { LISTENER, PROGRAM, PROGRAM_DIRECTORY, CONTEXT, DESCRIPTORS };

/* A process's rights and its view of the files, as a decorator would inherit them. */
struct standing {
	char status[4096];
	struct {
		uint64_t device, inode;
	} places[3];
};

static bool tells_of_rights(const char *line)
{
	static const char *const fields[] = {
		"Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp"
	};

	for (size_t i = 0; i < COUNT(fields); i++)
		if (strncmp(line, fields[i], strlen(fields[i])) == 0)
			return true;
	return false;
}

static bool read_standing(int process, struct standing *ret)
{
	static const char *const places[] = { "root", "ns/mnt", "ns/user" };
	char status[sizeof ret->status] = "";
	char *rest = status, *kept = ret->status;
	AUTO_CLOSE int fd = openat(process, "status", O_RDONLY | O_CLOEXEC);
	ssize_t size = read(fd, status, sizeof status);
	struct stat place;

	*ret = (struct standing){ .status = "" };
	if (size <= 0 || size == sizeof status)
		return false;
	while (rest) {
		const char *line = strsep(&rest, "\n");

		if (tells_of_rights(line))
			kept = stpcpy(kept, line);
	}
	for (size_t i = 0; i < COUNT(places); i++) {
		if (fstatat(process, places[i], &place, 0) < 0)
			return false;
		ret->places[i].device = place.st_dev;
		ret->places[i].inode = place.st_ino;
	}
	return true;
}

/* A program that has given up a user, a group or a file must not get its keys back. */
static bool is_unchanged(int program_directory)
{
	AUTO_CLOSE int self = open("/proc/self", O_PATH | O_CLOEXEC);
	struct standing ours, theirs;

	if (!read_standing(self, &ours) || !read_standing(program_directory, &theirs))
		return false;
	return memcmp(&ours, &theirs, sizeof ours) == 0;
}

/* Keeps none of the program's descriptors, for someone may be waiting for it to close them. */
static noreturn void hold(int fds[static DESCRIPTORS], pid_t program, int64_t deadline)
{
	struct pollfd watch[] = { { LISTENER, POLLIN, 0 }, { PROGRAM, POLLIN, 0 } };
	struct error ignored;
	pid_t decorator;
	int pair[2];

	signal(SIGCHLD, SIG_IGN);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		_exit(1);
	if (!start_decorator(pair[1], &decorator, &ignored))
		_exit(1);
	/* They were opened in this order, so none is overwritten before it has moved. */
	fds[CONTEXT] = pair[0];
	for (int place = 0; place < DESCRIPTORS; place++)
		if (dup2(fds[place], place) < 0)
			_exit(1);
	closefrom(DESCRIPTORS);

	while (now_ms() < deadline) {
		if (poll(watch, COUNT(watch), ms_until(deadline)) <= 0 || watch[PROGRAM].revents)
			break;
		AUTO_CLOSE int caller = accept(LISTENER, NULL, NULL);

		if (!is_peer(caller, program))
			continue;
		if (!is_unchanged(PROGRAM_DIRECTORY) || !descriptor_send(caller, CONTEXT))
			_exit(1);
		break;
	}
	_exit(0);
}

static bool is_worthwhile(void)
{
	cpu_set_t cores;

	/* The service starts its own decorators. */
	if (variable("TLSSEP_SOCKET"))
		return false;
	/* On one core, the decorator could not load while the program does. */
	return sched_getaffinity(0, sizeof cores, &cores) < 0 || CPU_COUNT(&cores) > 1;
}

static bool would_disturb_program(void)
{
	struct rlimit processes;
	sigset_t blocked;
	int reaps = 0;

	/* Our orphans would become its children. */
	if (getpid() == 1 || prctl(PR_GET_CHILD_SUBREAPER, &reaps) < 0 || reaps)
		return true;
	/* It would start with a SIGCHLD pending. */
	if (sigprocmask(SIG_BLOCK, NULL, &blocked) < 0 || sigismember(&blocked, SIGCHLD))
		return true;
	return getrlimit(RLIMIT_NPROC, &processes) < 0 || processes.rlim_cur < PROCESSES_MIN;
}

void head_start(void)
{
	int64_t deadline = deadline_in(HOLD_MS);
	pid_t program = getpid();
	struct sockaddr_un address;
	char text[32];

	if (!is_worthwhile() || would_disturb_program() || !head_start_address(deadline, &address))
		return;
	AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, program, 0);
	AUTO_CLOSE int directory = open("/proc/self", O_PATH | O_CLOEXEC);
	if (listener < 0 || pidfd < 0 || directory < 0)
		return;
	if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(listener, 1) < 0)
		return;
	(void)snprintf(text, sizeof text, "%jd", (intmax_t)deadline);
	if (setenv(HEAD_START_VARIABLE, text, 1) < 0)
		return;

	/* We fork twice, so that the program has no child that it does not know of. */
	pid_t child = fork();
	if (child == 0) {
		int fds[DESCRIPTORS] = { listener, pidfd, directory };

		if (fork() == 0)
			hold(fds, program, deadline);
		_exit(0);
	}
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
}
