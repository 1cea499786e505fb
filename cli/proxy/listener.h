/* The sockets that clients arrive on. */
#ifndef PROXY_LISTENER_H
#define PROXY_LISTENER_H

#include "cli/proxy/endpoint.h"

#define MAX_LISTENERS 16

struct listener {
	int socket;
	struct address address;
};

struct listeners {
	const char *text;
	bool inherited; /* they are systemd's, and stay when we go */
	size_t count;
	struct listener item[MAX_LISTENERS];
};

/*
 * text is as for endpoint_parse(), or "systemd". Finds the addresses, and listens on nothing new
 * yet. Call it before any child is started, which would inherit systemd's sockets.
 */
MUST_CHECK bool listeners_find(const char *text, struct listeners *ret, struct error *error);

/* Afterwards each has a non-blocking socket. */
MUST_CHECK bool listeners_open(struct listeners *listeners, struct error *error);

/* Afterwards there are none. */
void listeners_close(struct listeners *listeners);

#endif
