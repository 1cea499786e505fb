/* The plain socket code that the example servers share. */
#ifndef LISTEN_H
#define LISTEN_H

#include <err.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Listens, or exits. A NULL address is loopback, and port 0 is any free one. Prints which. */
static int listen_on(const char *address, const char *port)
{
	struct addrinfo *found, hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };
	char bound[NI_MAXSERV], *end;

	/* getaddrinfo() would wrap a larger number around. */
	if (strtoul(port, &end, 10) > 65535 || end == port || *end)
		errx(2, "the port must be a number from 0 to 65535");
	address = address ? address : "127.0.0.1";
	int error = getaddrinfo(address, port, &hints, &found);
	if (error)
		errx(2, "bad address: %s", gai_strerror(error));

	int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, found->ai_addr, &found->ai_addrlen) < 0 ||
	    getnameinfo(found->ai_addr, found->ai_addrlen, NULL, 0, bound, sizeof bound,
	                NI_NUMERICSERV) != 0)
		err(1, "cannot listen");
	freeaddrinfo(found);

	printf("Listening on %s port %s\n", address, bound);
	fflush(stdout);
	return fd;
}

#endif
