/* From a host and a port to a verified connection. */
#include "lib/internal.h"

#include "channel/host.h"
#include "channel/socket.h"

#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

/* An address that stays silent this long gives way to the next, if there is one. */
#define PATIENCE 2000

typedef struct addrinfo addrinfo_t;
DEFINE_AUTO(addrinfo_t, freeaddrinfo)

static bool resolve(const struct host *host, const char *port, struct addrinfo **ret)
{
	char node[sizeof host->name + sizeof host->zone + 1], number[sizeof "65535"];

	(void)snprintf(node, sizeof node, "%s%s%s%s", host->name,
	               host->rooted && !host->address_size ? "." : "", host->zone[0] ? "%" : "",
	               host->zone);
	if (host->port) {
		(void)snprintf(number, sizeof number, "%u", host->port);
		port = number;
	}
	if (!port || !*port)
		return fail(&last_error, TLSSEP_STATUS_INVALID, "no port was given for %s", node);
	/* getaddrinfo() would take a number modulo 65536. */
	char *end;
	long value = strtol(port, &end, 10);
	if (!*end && (value < 1 || value > UINT16_MAX))
		return fail(&last_error, TLSSEP_STATUS_INVALID, "port %s is not from 1 to 65535",
		            port);

	struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	int failure = getaddrinfo(node, port, &hints, ret);
	/* The hosts file knows no final dots, and "localhost" can mean only one thing. */
	if (failure && host->rooted && strcmp(host->name, "localhost") == 0)
		failure = getaddrinfo(host->name, port, &hints, ret);
	if (failure == EAI_SYSTEM)
		return fail_errno(&last_error, "cannot resolve the host");
	return !failure || fail(&last_error, TLSSEP_STATUS_NETWORK, "cannot resolve %s port %s: %s",
	                        node, port, gai_strerror(failure));
}

/* Returns a connected socket, or -1 with errno set. */
static int try_address(const struct addrinfo *address, int64_t deadline)
{
	AUTO_CLOSE int fd = above_stdio(
		socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	if (fd < 0 ||
	    (connect(fd, address->ai_addr, address->ai_addrlen) < 0 && errno != EINPROGRESS))
		return -1;
	int seen = poll_until(fd, POLLOUT, deadline);
	if (seen < 0)
		return -1;
	errno = seen ? socket_option(fd, SO_ERROR) : ETIMEDOUT;
	return errno ? -1 : take_fd(&fd);
}

static int reach(const struct host *host, const struct addrinfo *addresses, int64_t deadline)
{
	char port[NI_MAXSERV] = "";

	getnameinfo(addresses->ai_addr, addresses->ai_addrlen, NULL, 0, port, sizeof port,
	            NI_NUMERICSERV);
	for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
		int patience = MIN(PATIENCE, ms_until(deadline) / 2);
		int fd = try_address(address, address->ai_next ? deadline_in(patience) : deadline);

		if (fd >= 0)
			return fd;
	}
	tlssep_status_t status = TLSSEP_STATUS_NETWORK;
	if (errno == ETIMEDOUT)
		status = TLSSEP_STATUS_TIMEOUT;
	else if (errno == EMFILE || errno == ENFILE)
		status = TLSSEP_STATUS_LIMIT;
	error_set(&last_error, status, "cannot connect to %s port %s: %m", host->name, port);
	return -1;
}

tlssep_status_t tlssep_dial(tlssep_context_t *context, const char *host, const char *port,
                            const tlssep_options_t *options, tlssep_desc_t *desc)
{
	tlssep_options_t chosen = options ? *options : (tlssep_options_t){ 0 };
	int64_t deadline = deadline_in(chosen.handshake_timeout ?: HANDSHAKE_TIMEOUT);
	AUTO(addrinfo_t) addresses = NULL;
	struct host parsed;

	if (!desc)
		return report(TLSSEP_STATUS_INVALID, "the descriptor is NULL");
	*desc = (tlssep_desc_t){ .notificationfd = -1 };
	if (chosen.flags & (TLSSEP_SERVER | TLSSEP_NO_SOCKET))
		return report(TLSSEP_STATUS_INVALID, "dialling makes a client, and its socket");
	if (!context_of(context) || !host_parse(host, &parsed, &last_error) ||
	    !resolve(&parsed, port, &addresses))
		return last_error.status;
	int fd = reach(&parsed, addresses, deadline);
	if (fd < 0)
		return last_error.status;

	chosen.expected_name = chosen.expected_name ?: parsed.name;
	chosen.handshake_timeout = (unsigned)MAX(ms_until(deadline), 1);
	return connection_make(context, fd, &chosen, NULL, desc);
}
