#include "preload/guard/attempt.h"

#include "preload/guard/fallback.h"

#include <stdio.h>

void attempt_begin(struct attempt *attempt, const char *name, int fd)
{
	const struct route *route = fallback_begin_tls(fd);

	*attempt = (struct attempt){ .begun = true, .first_hello = hello_next_number() };
	snprintf(attempt->name, sizeof attempt->name, "%s", name ? name : "");
	if (route)
		attempt->socket = (struct socket_id){ fd, route->inode };
}

void attempt_failed(struct attempt *attempt, const tlssep_desc_t *desc)
{
	struct socket_id socket = attempt->socket;
	int saved = errno;

	if (!attempt->begun || attempt->failed)
		return;
	attempt->failed = true;

	/* A program that carries the ciphertext itself shows its socket with the ClientHello. */
	if (socket.inode == 0)
		socket = hello_socket(desc, attempt->first_hello);
	struct route *route = route_last(socket.fd);
	if (socket.inode == 0 || !route || route->inode != socket.inode)
		route = NULL;
	fallback_forbid(attempt->name, socket.fd, route);
	errno = saved;
}
