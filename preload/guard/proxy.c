#include "preload/guard/proxy.h"

#include <netinet/in.h>
#include <string.h>

enum { SOCKS_CONNECT = 1 };
enum { SOCKS5_IPV4 = 1, SOCKS5_NAME = 3, SOCKS5_IPV6 = 4 };

static bool parse_text(const uint8_t *data, size_t size, struct endpoint *ret)
{
	char text[2 * TLSSEP_MAX_NAME_SIZE];

	if (size >= sizeof text)
		return false;
	memcpy(text, data, size);
	text[size] = '\0';
	return endpoint_parse(text, ret);
}

static uint16_t port_at(const uint8_t *data)
{
	return (uint16_t)(data[0] << 8 | data[1]);
}

bool proxy_http_request(const uint8_t *data, size_t size, struct endpoint *ret)
{
	static const char method[] = "CONNECT ";
	size_t skipped = strlen(method);

	if (size < skipped || memcmp(data, method, skipped) != 0)
		return false;
	const uint8_t *server = data + skipped;
	const uint8_t *end = memchr(server, ' ', size - skipped);
	if (!end)
		return false;
	return parse_text(server, (size_t)(end - server), ret);
}

/* The version and the command, a port, an address, a user, and in SOCKS 4a a name. */
static bool socks4_request(const uint8_t *data, size_t size, struct endpoint *ret)
{
	const uint8_t *port = data + 2, *address = data + 4, *user = data + 8, *end = data + size;
	const uint8_t *user_end = memchr(user, '\0', (size_t)(end - user));

	if (!user_end)
		return false;
	/* An address of the form 0.0.0.x says that a name follows. */
	if (memcmp(address, "\0\0\0", 3) != 0) {
		*ret = endpoint_of_bytes(AF_INET, address, port_at(port));
		return true;
	}
	const uint8_t *name = user_end + 1;
	if (!parse_text(name, strnlen((const char *)name, (size_t)(end - name)), ret))
		return false;
	ret->port = port_at(port);
	return true;
}

/* The version and the command, a zero, the kind of host, the host and a port. */
static bool socks5_request(const uint8_t *data, size_t size, struct endpoint *ret)
{
	const uint8_t *host = data + 4;
	size_t room = size - 4 - sizeof(uint16_t); /* for the host */
	uint8_t kind = data[3];

	if (kind == SOCKS5_IPV4 && room >= sizeof(struct in_addr)) {
		*ret = endpoint_of_bytes(AF_INET, host, port_at(host + sizeof(struct in_addr)));
		return true;
	}
	if (kind == SOCKS5_IPV6 && room >= sizeof(struct in6_addr)) {
		*ret = endpoint_of_bytes(AF_INET6, host, port_at(host + sizeof(struct in6_addr)));
		return true;
	}
	/* A name comes after its length. */
	if (kind != SOCKS5_NAME || room <= host[0] || !parse_text(host + 1, host[0], ret))
		return false;
	ret->port = port_at(host + 1 + host[0]);
	return true;
}

bool proxy_socks_request(const uint8_t *data, size_t size, struct endpoint *ret)
{
	/* No request in either version is shorter. */
	if (size < 8 || data[1] != SOCKS_CONNECT)
		return false;
	if (data[0] == 4)
		return socks4_request(data, size, ret);
	if (data[0] == 5)
		return socks5_request(data, size, ret);
	return false;
}

bool proxy_socks_greeting(const uint8_t *data, size_t size)
{
	return size > 2 && data[0] == 5 && size == 2 + (size_t)data[1];
}
