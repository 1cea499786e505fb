#include "channel/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

/* Older versions of musl have no such result. */
#ifndef EAI_NODATA
#define EAI_NODATA EAI_NONAME
#endif

typedef struct addrinfo addrinfo_t;
DEFINE_AUTO(addrinfo_t, freeaddrinfo)

struct addresses *addresses_new(size_t count)
{
	struct addresses *addresses = calloc(1, sizeof *addresses + count * sizeof(struct address));

	if (addresses)
		addresses->count = count;
	return addresses;
}

struct addresses *addresses_copy(const struct addresses *addresses)
{
	struct addresses *copy = addresses_new(addresses->count);

	if (copy)
		memcpy(copy->item, addresses->item, addresses->count * sizeof(struct address));
	return copy;
}

static struct addresses *addresses_from(const struct addrinfo *list)
{
	size_t count = 0;

	for (const struct addrinfo *at = list; at; at = at->ai_next)
		count++;
	struct addresses *addresses = addresses_new(count);
	if (!addresses)
		return NULL;

	struct address *address = addresses->item;
	for (const struct addrinfo *at = list; at; at = at->ai_next, address++) {
		memcpy(address, at->ai_addr, at->ai_addrlen);
		address->size = at->ai_addrlen;
	}
	return addresses;
}

static bool check_port(const struct host *host, const char *port, struct error *error)
{
	char *end;

	if (!port || !*port)
		return fail(error, TLSSEP_STATUS_INVALID, "no port was given for %s", host->name);
	/* getaddrinfo() would take a number modulo 65536. */
	long number = strtol(port, &end, 10);
	if (!*end && (number < 1 || number > UINT16_MAX))
		return fail(error, TLSSEP_STATUS_INVALID, "port %s is not from 1 to 65535", port);
	return true;
}

enum lookup addresses_look_up(const struct host *host, const char *port, struct addresses **ret,
                              struct error *error)
{
	char node[sizeof host->name + sizeof host->zone + 1], own_port[sizeof "65535"];
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	AUTO(addrinfo_t) list = NULL;

	if (host->port) {
		(void)snprintf(own_port, sizeof own_port, "%u", host->port);
		port = own_port;
	}
	if (!check_port(host, port, error))
		return LOOKUP_FAILED;

	if (host->zone[0])
		(void)snprintf(node, sizeof node, "%s%%%s", host->name, host->zone);
	else if (host->rooted && !host->address_size)
		(void)snprintf(node, sizeof node, "%s.", host->name);
	else
		(void)snprintf(node, sizeof node, "%s", host->name);

	int failure = getaddrinfo(node, port, &hints, &list);
	/* The hosts file knows no final dots, and "localhost" can mean only one thing. */
	if (failure && host->rooted && strcmp(host->name, "localhost") == 0)
		failure = getaddrinfo(host->name, port, &hints, &list);
	if (failure == EAI_SYSTEM) {
		error_set_errno(error, "cannot resolve the host");
		return LOOKUP_FAILED;
	}
	if (failure) {
		error_set(error, TLSSEP_STATUS_NETWORK, "cannot resolve %s port %s: %s", node, port,
		          gai_strerror(failure));
		return failure == EAI_NONAME || failure == EAI_NODATA ? LOOKUP_ABSENT
		                                                      : LOOKUP_FAILED;
	}

	*ret = addresses_from(list);
	if (!*ret) {
		fail_memory(error);
		return LOOKUP_FAILED;
	}
	return LOOKUP_FOUND;
}

uint16_t address_port(const struct address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohs(address->v4.sin_port);
	if (address->any.sa_family == AF_INET6)
		return ntohs(address->v6.sin6_port);
	return 0;
}
