/* Whom the program is talking to. It tells its TLS library no port, and often no name. */
#include "preload/preload.h"

#include "preload/guard/names.h"
#include "preload/guard/route.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

/* While this is set, the hooks of write() and its kin report the socket of an empty write here. */
static _Thread_local int *sought_socket;

int peer_find_socket(ssize_t (*push)(void *owner, const void *data, size_t size), void *owner)
{
	int fd = -1;

	sought_socket = &fd;
	push(owner, "", 0);
	sought_socket = NULL;
	return fd;
}

/* The first byte of every ClientHello record. */
static const uint8_t probe = 22;

int peer_find_socket_with_a_byte(ssize_t (*push)(void *owner, const void *data, size_t size),
                                 void *owner, bool *ret_taken)
{
	int fd = -1;

	sought_socket = &fd;
	ssize_t pushed = push(owner, &probe, sizeof probe);
	sought_socket = NULL;
	*ret_taken = pushed > 0 && fd < 0;
	return fd;
}

bool peer_is_probe(const void *data)
{
	return data == &probe && sought_socket;
}

bool peer_finding_socket(void)
{
	return sought_socket != NULL;
}

void peer_found_socket(int fd)
{
	*sought_socket = fd;
}

/* The host that the program meant when it made this connection. */
static bool find_host(int fd, char ret[static TLSSEP_MAX_NAME_SIZE])
{
	struct endpoint server;

	if (!route_server(fd, &server)) {
		complain("the program gave no name or address to verify the server against");
		return false;
	}
	if (!names_find(server.host, ret)) {
		complain("the program gave no name to verify the server against, and it has looked "
		         "up several that lead to %s",
		         server.host);
		return false;
	}
	return true;
}

bool peer_target(const char *name, int fd, char ret[static TARGET_SIZE])
{
	char found[TLSSEP_MAX_NAME_SIZE], port[sizeof ":65535"] = "";
	struct endpoint peer;
	int length;

	if (!name) {
		if (!find_host(fd, found))
			return false;
		name = found;
	}
	if (endpoint_of_peer(fd, &peer))
		snprintf(port, sizeof port, ":%u", peer.port);

	if (name[0] != '[' && strchr(name, ':'))
		length = snprintf(ret, TARGET_SIZE, "[%s]%s", name, port);
	else
		length = snprintf(ret, TARGET_SIZE, "%s%s", name, port);
	if (length >= (int)TARGET_SIZE) {
		complain("the server's name is too long");
		return false;
	}
	return true;
}
