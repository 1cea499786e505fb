/*
 * What we know of each of the program's sockets: which server it leads to, and how far its opening
 * has come. We do not see a socket being closed, so a route holds its socket's inode number, and
 * is void once the descriptor has another. Like its socket, a route is used by one thread at a time
 * until the connection is set up.
 */
#ifndef PRELOAD_GUARD_ROUTE_H
#define PRELOAD_GUARD_ROUTE_H

#include "preload/guard/endpoint.h"

#include <sys/types.h>

enum route_stage {
	ROUTE_SETTLED,      /* writes need no attention */
	ROUTE_OPENING,      /* nothing has been written to the server yet */
	ROUTE_HTTP_HEADERS, /* inside a CONNECT request */
	ROUTE_SOCKS_LOGIN,  /* between the greeting and the request of SOCKS 5 */
	ROUTE_BARRED,       /* writes fail */
};

struct route {
	_Atomic enum route_stage stage;
	ino_t inode;
	struct endpoint server; /* the socket's peer, or the one that a proxy was asked for */
	bool proxied;
	bool began_tls;
	bool starttls; /* clear text was exchanged before the handshake */
	bool tls_only; /* the next write to the server must begin a handshake */
};

/* A new, settled route in place of the descriptor's last. NULL if it is no socket. */
struct route *route_new(int fd);

/* The route of a socket. One that we did not see connect gets a new one. NULL if it is no socket.
 */
struct route *route_of(int fd);

/* The socket's route unless it is settled, or NULL. A settled one costs no system call. */
struct route *route_unsettled(int fd);

/* The route that was last made for a descriptor, even if its socket has been closed. May be NULL.
 */
struct route *route_last(int fd);

/* One more than the highest descriptor that has had a route. */
int route_limit(void);

/* False if the descriptor leads to no server that we know of. */
MUST_CHECK bool route_server(int fd, struct endpoint *ret);

/* If the socket is still open, makes writes to it fail with no SIGPIPE, and ends its connection. */
void route_bar(int fd, struct route *route);

#endif
