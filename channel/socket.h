/* Checks and addresses of sockets that come from someone else. */
#ifndef CHANNEL_SOCKET_H
#define CHANNEL_SOCKET_H

#include "channel/error.h"

#include <sys/socket.h>
#include <sys/un.h>

/* The value of an integer option at SOL_SOCKET, or -1. */
int socket_option(int fd, int option);

/* Has TCP probe an idle peer after two minutes, and give up on a dead one after five more. */
void socket_keep_alive(int fd);

/* Who made the other end of a UNIX socket, with the effective IDs of that moment. */
MUST_CHECK bool socket_peer(int fd, struct ucred *ret);

struct ends {
	struct sockaddr_storage local, remote;
};

/*
 * Whether this is a connected TCP or UNIX stream. Anything else, such as netlink, would be written
 * to with the decorator's credentials.
 */
MUST_CHECK bool socket_connected(int fd, struct ends *ret, struct error *error);

MUST_CHECK bool unix_address(const char *path, struct sockaddr_un *ret, struct error *error);

#endif
