#include "decorator/boot/service_log.h"

#include "decorator/process/process.h"

#include <limits.h>
#include <sys/socket.h>

int service_log_open_or_die(void)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) < 0)
		die_errno("cannot make a socket for the log");
	int lines = above_fixed_fds(pair[0]);
	move_fd_or_die(pair[1], SERVICE_LOG_FD);
	if (lines < 0)
		die_errno("cannot make a socket for the log");
	return lines;
}

void service_log_copy(int lines)
{
	char line[PIPE_BUF];
	ssize_t size = recv(lines, line, sizeof line - 1, 0);

	if (size <= 0)
		return;
	line[size] = '\n';
	(void)!write(STDERR_FILENO, line, (size_t)size + 1);
}
