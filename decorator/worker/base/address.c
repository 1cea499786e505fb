#include "decorator/worker/base/address.h"

#include <arpa/inet.h>
#include <stdio.h>

struct endpoint endpoint_of(const struct sockaddr_storage *address)
{
	struct endpoint endpoint = { "", 0 };
	char host[INET6_ADDRSTRLEN];

	if (address->ss_family == AF_INET) {
		const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;

		endpoint.port = ntohs(v4->sin_port);
		inet_ntop(AF_INET, &v4->sin_addr, host, sizeof host);
		(void)snprintf(endpoint.text, sizeof endpoint.text, "%s:%u", host, endpoint.port);
	} else if (address->ss_family == AF_INET6) {
		const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;

		endpoint.port = ntohs(v6->sin6_port);
		inet_ntop(AF_INET6, &v6->sin6_addr, host, sizeof host);
		(void)snprintf(endpoint.text, sizeof endpoint.text, "[%s]:%u", host, endpoint.port);
	}
	return endpoint;
}
