/* The giving side of channel/start.h. */
#include "cli/run/head-start.h"

#include "channel/message.h"
#include "channel/start.h"

#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdnoreturn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* A program that takes longer to its first handshake would not notice the gain. */
#define HOLD_MS 1000

enum { LISTENER, PROGRAM, CONTEXT };

/* A program that has given up a user or a group must not get its keys back. */
static bool is_unchanged(int socket, pid_t program)
{
	static gid_t ours[NGROUPS_MAX], theirs[NGROUPS_MAX];
	int count = getgroups(NGROUPS_MAX, ours);
	socklen_t size = sizeof theirs;

	return is_peer(socket, program) && count >= 0 &&
	       getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, theirs, &size) == 0 &&
	       size == (size_t)count * sizeof *ours && memcmp(ours, theirs, size) == 0;
}

/* Keeps none of the program's descriptors, for someone may be waiting for it to close them. */
static noreturn void hold(int listener, int pidfd, pid_t program, int64_t deadline)
{
	struct pollfd watch[] = { { LISTENER, POLLIN, 0 }, { PROGRAM, POLLIN, 0 } };
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ||
	    !start_decorator(pair[1], &(pid_t){ 0 }, &(struct error){ 0 }) ||
	    dup2(listener, LISTENER) < 0 || dup2(pidfd, PROGRAM) < 0 || dup2(pair[0], CONTEXT) < 0)
		_exit(1);
	closefrom(CONTEXT + 1);

	while (now_ms() < deadline && poll(watch, COUNT(watch), ms_until(deadline)) > 0 &&
	       !watch[PROGRAM].revents) {
		AUTO_CLOSE int caller = accept(LISTENER, NULL, NULL);

		if (is_unchanged(caller, program))
			_exit(!descriptor_send(caller, CONTEXT));
	}
	_exit(0);
}

/* On one core nothing would overlap, and a program with no TLS of its own would only pay. */
static bool is_worthwhile(void)
{
	cpu_set_t cores;

	return !variable("TLSSEP_SOCKET") &&
	       (sched_getaffinity(0, sizeof cores, &cores) < 0 || CPU_COUNT(&cores) > 1);
}

void head_start(void)
{
	int64_t deadline = deadline_in(HOLD_MS);
	pid_t program = getpid();
	struct sockaddr_un address;
	char text[32];

	if (!is_worthwhile() || !head_start_address(deadline, &address))
		return;
	AUTO_CLOSE int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, program, 0);
	(void)snprintf(text, sizeof text, "%jd", (intmax_t)deadline);
	if (listener <= CONTEXT || pidfd < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(listener, 1) < 0 || setenv(HEAD_START_VARIABLE, text, 1) < 0)
		return;

	/* Twice, so that the program has no child that it does not know of. */
	pid_t child = fork();
	if (child == 0 && fork() == 0)
		hold(listener, pidfd, program, deadline);
	if (child == 0)
		_exit(0);
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
}
