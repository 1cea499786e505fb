#include "preload/guard/endpoint.h"

#include "channel/host.h"

#include <arpa/inet.h>
#include <string.h>

bool endpoint_parse(const char *text, struct endpoint *ret)
{
	struct error ignored;
	struct host host;

	if (!host_parse(text, &host, &ignored))
		return false;
	if (host.address_size > 0) {
		int family = host.address_size == sizeof(struct in_addr) ? AF_INET : AF_INET6;

		*ret = endpoint_of_bytes(family, host.address, host.port);
		return true;
	}
	*ret = (struct endpoint){ .port = host.port };
	memcpy(ret->host, host.name, sizeof ret->host);
	return true;
}

struct endpoint endpoint_of_bytes(int family, const void *address, uint16_t port)
{
	static const uint8_t mapped_prefix[12] = { [10] = 0xff, [11] = 0xff };
	struct endpoint endpoint = { .is_address = true, .port = port };

	/* A dual-stack socket gives an IPv4 address in a form that no certificate has. */
	if (family == AF_INET6 && memcmp(address, mapped_prefix, sizeof mapped_prefix) == 0) {
		family = AF_INET;
		address = (const uint8_t *)address + sizeof mapped_prefix;
	}
	inet_ntop(family, address, endpoint.host, sizeof endpoint.host);
	return endpoint;
}

bool endpoint_of_address(const struct sockaddr *address, socklen_t size, struct endpoint *ret)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} copy;

	if (!address)
		return false;
	memset(&copy, 0, sizeof copy);
	memcpy(&copy, address, MIN(size, sizeof copy));

	if (copy.any.sa_family == AF_INET)
		*ret = endpoint_of_bytes(AF_INET, &copy.v4.sin_addr, ntohs(copy.v4.sin_port));
	else if (copy.any.sa_family == AF_INET6)
		*ret = endpoint_of_bytes(AF_INET6, &copy.v6.sin6_addr, ntohs(copy.v6.sin6_port));
	else
		return false;
	return true;
}

bool endpoint_of_peer(int fd, struct endpoint *ret)
{
	struct sockaddr_storage peer;
	socklen_t size = sizeof peer;

	if (getpeername(fd, (struct sockaddr *)&peer, &size) < 0)
		return false;
	return endpoint_of_address((struct sockaddr *)&peer, size, ret);
}
