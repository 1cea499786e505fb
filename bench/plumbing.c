/* Sockets and other chores that are the same for every contestant. */
#include "bench.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static const int on = 1;
static int listener = -1;

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

bool is(const char *setting, const char *value)
{
	return strcmp(setting, value) == 0;
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct sockaddr_in loopback(void)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
		                     .sin_port = htons((uint16_t)settings.port),
		                     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

void tcp_listen(void)
{
	struct sockaddr_in address = loopback();

	listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0 ||
	    bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    listen(listener, SOMAXCONN) < 0)
		err(1, "listen on port %zu", settings.port);
}

int tcp_open(void)
{
	struct sockaddr_in address = loopback();
	int fd = settings.server ? accept4(listener, NULL, NULL, SOCK_CLOEXEC)
	                         : socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0 ||
	    (!settings.server && connect(fd, (struct sockaddr *)&address, sizeof address) < 0))
		err(1, "connection on port %zu", settings.port);

	int size = (int)settings.buffers;

	if (size > 0 && (setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size) < 0 ||
	                 setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof size) < 0))
		err(1, "setsockopt");
	return fd;
}

bool tcp_send(int fd, const void *buf, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent = send(fd, (const char *)buf + done, size - done, 0);

		if (sent < 0)
			return false;
		done += (size_t)sent;
	}
	return true;
}

ssize_t tcp_receive(int fd, void *buf, size_t size, bool peek)
{
	ssize_t got = recv(fd, buf, size, peek ? MSG_PEEK : 0);

	if (got < 0 && errno != EAGAIN)
		err(1, "recv");
	return got;
}

void await_fd(int fd, short events)
{
	if (poll(&(struct pollfd){ .fd = fd, .events = events }, 1, -1) < 0)
		err(1, "poll");
}

int tcp_nonblock(int fd)
{
	if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		err(1, "fcntl");
	return fd;
}

void copy_file(struct conn *conn, int file, size_t offset, size_t size)
{
	char buf[64 * 1024];

	for (size_t done = 0; done < size;) {
		ssize_t got =
			pread(file, buf, MIN(sizeof buf, size - done), (off_t)(offset + done));

		if (got <= 0)
			err(1, "pread");
		conn_write(conn, buf, (size_t)got);
		done += (size_t)got;
	}
}
