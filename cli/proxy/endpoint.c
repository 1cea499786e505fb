#include "cli/proxy/endpoint.h"

#include "channel/socket.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

bool endpoint_parse(const char *text, struct endpoint *ret, struct error *error)
{
	char on_loopback[64];

	*ret = (struct endpoint){ .text = text, .is_path = strchr(text, '/') != NULL };
	if (ret->is_path)
		return unix_address(text, &ret->path, error);

	if (strspn(text, "0123456789") == strlen(text)) {
		snprintf(on_loopback, sizeof on_loopback, "127.0.0.1:%s", text);
		return host_parse(on_loopback, &ret->host, error);
	}
	if (!host_parse(text, &ret->host, error))
		return false;
	if (!ret->host.port)
		return fail(error, TLSSEP_STATUS_INVALID, "no port was given for %s", text);
	return true;
}

bool endpoint_is_name(const struct endpoint *endpoint)
{
	return !endpoint->is_path && endpoint->host.address_size == 0;
}

enum lookup endpoint_look_up(const struct endpoint *endpoint, struct addresses **ret,
                             struct error *error)
{
	if (!endpoint->is_path)
		return addresses_look_up(&endpoint->host, NULL, ret, error);

	*ret = addresses_new(1);
	if (!*ret) {
		fail_memory(error);
		return LOOKUP_FAILED;
	}
	(*ret)->item[0].local = endpoint->path;
	(*ret)->item[0].size = sizeof endpoint->path;
	return LOOKUP_FOUND;
}

static struct address unmapped(const struct address *address)
{
	if (address->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
		return *address;
	return (struct address){
		.v4.sin_family = AF_INET,
		.v4.sin_port = address->v6.sin6_port,
		.v4.sin_addr.s_addr = address->v6.sin6_addr.s6_addr32[3],
		.size = sizeof address->v4,
	};
}

struct client_ends client_ends_of(int client, const struct address *from)
{
	struct address to = { .local = { 0 }, .size = sizeof to.local };

	getsockname(client, &to.any, &to.size);
	return (struct client_ends){ .from = unmapped(from), .to = unmapped(&to) };
}

bool address_is_local(const struct address *address)
{
	struct address plain = unmapped(address);

	if (plain.any.sa_family == AF_INET)
		return ntohl(plain.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	if (plain.any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&plain.v6.sin6_addr);
	return plain.any.sa_family == AF_UNIX;
}

struct address_text address_host_text(const struct address *address)
{
	struct address_text host = { "" };

	if (address->any.sa_family == AF_INET)
		inet_ntop(AF_INET, &address->v4.sin_addr, host.text, sizeof host.text);
	if (address->any.sa_family == AF_INET6)
		inet_ntop(AF_INET6, &address->v6.sin6_addr, host.text, sizeof host.text);
	return host;
}

struct address_text address_text(const struct address *address)
{
	struct address_text host = address_host_text(address), whole = { "" };

	if (address->any.sa_family == AF_INET)
		snprintf(whole.text, sizeof whole.text, "%.*s:%u", INET_ADDRSTRLEN, host.text,
		         address_port(address));
	if (address->any.sa_family == AF_INET6)
		snprintf(whole.text, sizeof whole.text, "[%.*s]:%u", INET6_ADDRSTRLEN, host.text,
		         address_port(address));
	return whole;
}
