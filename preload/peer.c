/* Whom the program is talking to. It tells its TLS library no port, and often no address. */
#include "preload/preload.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

static _Thread_local int *sought_socket;

HOOK ssize_t send(int fd, const void *data, size_t size, int flags)
{
	if (sought_socket && size == 0) {
		*sought_socket = fd;
		return 0;
	}
	return sendto(fd, data, size, flags, NULL, 0);
}

int peer_find_socket(ssize_t (*push)(void *owner, const void *data, size_t size), void *owner)
{
	int fd = -1;

	sought_socket = &fd;
	push(owner, "", 0);
	sought_socket = NULL;
	return fd;
}

bool peer_finding_socket(void)
{
	return sought_socket;
}

bool peer_target(const char *name, int fd, char ret[static TARGET_SIZE])
{
	struct sockaddr_storage peer = { 0 };
	socklen_t size = sizeof peer;
	char address[NI_MAXHOST], port[NI_MAXSERV];
	bool known = getpeername(fd, (struct sockaddr *)&peer, &size) == 0 &&
	             (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) &&
	             getnameinfo((struct sockaddr *)&peer, size, address, sizeof address, port,
	                         sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) == 0;

	if (!name && !known)
		return false;
	/* A certificate has an IPv4 address as such, not as a dual-stack socket gives it. */
	bool mapped = peer.ss_family == AF_INET6 &&
	              IN6_IS_ADDR_V4MAPPED(&((struct sockaddr_in6 *)&peer)->sin6_addr);
	name = name ?: address + (mapped ? strlen("::ffff:") : 0);
	bool bare_ipv6 = name[0] != '[' && strchr(name, ':');
	return snprintf(ret, TARGET_SIZE, "%s%s%s%s%s", bare_ipv6 ? "[" : "", name,
	                bare_ipv6 ? "]" : "", known ? ":" : "",
	                known ? port : "") < (int)TARGET_SIZE;
}
