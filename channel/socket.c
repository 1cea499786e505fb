#include "channel/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

int socket_option(int fd, int option)
{
	int value;
	socklen_t size = sizeof value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &size) == 0 ? value : -1;
}

void socket_keep_alive(int fd)
{
	/* Some load balancers forget a connection that has been idle for four minutes. */
	const int on = 1, idle_seconds = 120, interval_seconds = 60, probes = 5;

	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval_seconds, sizeof interval_seconds);
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

bool socket_peer(int fd, struct ucred *ret)
{
	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, ret, &(socklen_t){ sizeof *ret }) == 0;
}

bool socket_connected(int fd, struct ends *ret, struct error *error)
{
	socklen_t local_size = sizeof ret->local, remote_size = sizeof ret->remote;

	if (socket_option(fd, SO_TYPE) != SOCK_STREAM ||
	    getsockname(fd, (struct sockaddr *)&ret->local, &local_size) < 0 ||
	    (ret->local.ss_family != AF_INET && ret->local.ss_family != AF_INET6 &&
	     ret->local.ss_family != AF_UNIX))
		return fail(error, TLSSEP_STATUS_INVALID,
		            "the socket is not a TCP or UNIX stream socket");
	if (getpeername(fd, (struct sockaddr *)&ret->remote, &remote_size) == 0)
		return true;
	errno = socket_option(fd, SO_ERROR);
	if (errno <= 0)
		return fail(error, TLSSEP_STATUS_INVALID, "the socket is not connected");
	return fail(error, TLSSEP_STATUS_TRUNCATED, "the connection had already ended: %m");
}

bool unix_address(const char *path, struct sockaddr_un *ret, struct error *error)
{
	*ret = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (!*path || strlen(path) >= sizeof ret->sun_path)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "a socket's path has 1 to %zu bytes: \"%s\"", sizeof ret->sun_path - 1,
		            path);
	memcpy(ret->sun_path, path, strlen(path));
	return true;
}
