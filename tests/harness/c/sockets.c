#include "sockets.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

static int tcp_socket(void)
{
	int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	int buffer = 32 * KIB;
	int segment = 8 * KIB; /* Loopback's own is too large for such a window, and stalls. */

	must(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer));
	must(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof buffer));
	must(setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &segment, sizeof segment));
	return fd;
}

static struct sockaddr_in loopback(int port)
{
	return (struct sockaddr_in){ .sin_family = AF_INET,
		                     .sin_port = htons((uint16_t)port),
		                     .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
}

int tcp_bound(void)
{
	struct sockaddr_in address = loopback(0);
	int fd = tcp_socket();

	must(bind(fd, (struct sockaddr *)&address, sizeof address));
	return fd;
}

int tcp_port(int fd)
{
	struct sockaddr_in address = { 0 };

	must(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address }));
	return ntohs(address.sin_port);
}

int tcp_connect(int port)
{
	struct sockaddr_in address = loopback(port);
	int fd = tcp_socket();

	must(connect(fd, (struct sockaddr *)&address, sizeof address));
	return fd;
}

void tcp_pair(int fds[2])
{
	int listener = tcp_bound();

	must(listen(listener, 1));
	fds[0] = tcp_connect(tcp_port(listener));
	fds[1] = must(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	must(close(listener));
}

void tcp_reset(int fd)
{
	struct linger linger = { .l_onoff = 1 };

	must(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger));
	must(close(fd));
}

bool polls(int fd, short events, int timeout)
{
	struct pollfd item = { .fd = fd, .events = events };
	int count = must(TEMP_FAILURE_RETRY(poll(&item, 1, timeout)));

	assert_false(item.revents & POLLNVAL);
	return count > 0;
}

void await_hangup(int fd)
{
	char buf[16 * KIB];

	do
		assert_true(polls(fd, POLLIN, PATIENCE));
	while (recv(fd, buf, sizeof buf, 0) > 0);
}

bool is_open(int fd)
{
	return fcntl(fd, F_GETFD) >= 0;
}
