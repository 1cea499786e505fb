/* Checks and addresses of sockets that come from someone else. */
#ifndef CHANNEL_SOCKET_H
#define CHANNEL_SOCKET_H

#include "channel/error.h"

#include <sys/socket.h>
#include <sys/un.h>

/* The value of an integer option at SOL_SOCKET, or -1. */
int socket_option(int fd, int option);

MUST_CHECK bool unix_address(const char *path, struct sockaddr_un *ret, struct error *error);

#endif
