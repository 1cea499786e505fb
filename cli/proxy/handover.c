/* Telling a backend who its client is: by the PROXY protocol, or in a command's environment. */
#include "cli/proxy/proxy.h"

#include "channel/message.h"

#include <string.h>

/* From haproxy's proxy-protocol.txt, section 2.2. */
#define SIGNATURE "\r\n\r\n\0\r\nQUIT\n"
enum { VERSION_2_PROXY = 0x21, UNSPECIFIED = 0x00, TCP_4 = 0x11, TCP_6 = 0x21 };
enum { ALPN = 0x01, AUTHORITY = 0x02, SSL = 0x20, SSL_VERSION, SSL_CN, SSL_CIPHER };
enum { CLIENT_SSL = 0x01, CLIENT_CERT_CONNECTION = 0x02, CLIENT_CERT_SESSION = 0x04 };

static void copy_fact(tlssep_desc_t *tls, tlssep_info_t fact, char ret[static TLSSEP_MAX_NAME_SIZE])
{
	if (tlssep_info(tls, fact, ret, TLSSEP_MAX_NAME_SIZE, NULL) != TLSSEP_STATUS_OK)
		ret[0] = '\0';
}

void read_facts(tlssep_desc_t *tls, struct facts *ret)
{
	copy_fact(tls, TLSSEP_INFO_PEER_NAME, ret->name);
	copy_fact(tls, TLSSEP_INFO_SERVER_NAME, ret->server_name);
	copy_fact(tls, TLSSEP_INFO_ALPN, ret->alpn);
	copy_fact(tls, TLSSEP_INFO_VERSION, ret->version);
	copy_fact(tls, TLSSEP_INFO_CIPHER, ret->cipher);
	copy_fact(tls, TLSSEP_INFO_RESUMED, ret->resumed);
}

static void put_byte(struct message *header, uint8_t byte)
{
	put_raw(header, &byte, 1);
}

/* Leaves room for a length, which end_field() fills in. */
static size_t begin_field(struct message *header, uint8_t type)
{
	put_byte(header, type);
	put_raw(header, "\0", 2);
	return header->at;
}

static void end_field(struct message *header, size_t start)
{
	uint16_t length = htons((uint16_t)(header->at - start));

	memcpy(header->data + start - sizeof length, &length, sizeof length);
}

static void put_fact(struct message *header, uint8_t type, const char *fact)
{
	if (!fact[0])
		return;
	size_t start = begin_field(header, type);
	put_raw(header, fact, strlen(fact));
	end_field(header, start);
}

static size_t begin_header(struct message *header, const struct route *route)
{
	struct address from = route->from, to = route->to;
	bool v4 = from.any.sa_family == AF_INET, v6 = from.any.sa_family == AF_INET6;

	put_raw(header, SIGNATURE, sizeof SIGNATURE - 1);
	put_byte(header, VERSION_2_PROXY);
	size_t start = begin_field(header, v4 ? TCP_4 : v6 ? TCP_6 : UNSPECIFIED);
	if (v4) {
		put_raw(header, &from.v4.sin_addr, 4);
		put_raw(header, &to.v4.sin_addr, 4);
		put_raw(header, (in_port_t[]){ from.v4.sin_port, to.v4.sin_port }, 4);
	} else if (v6) {
		put_raw(header, &from.v6.sin6_addr, 16);
		put_raw(header, &to.v6.sin6_addr, 16);
		put_raw(header, (in_port_t[]){ from.v6.sin6_port, to.v6.sin6_port }, 4);
	}
	return start;
}

bool send_proxy_header(int backend, const struct route *route, const struct facts *facts)
{
	uint8_t buffer[2048]; /* any new socket takes this much at once */
	struct message header = MESSAGE(buffer, sizeof buffer);
	uint8_t flags = CLIENT_SSL;

	if (facts->name[0])
		flags |= CLIENT_CERT_SESSION;
	if (facts->name[0] && strcmp(facts->resumed, "no") == 0)
		flags |= CLIENT_CERT_CONNECTION;

	size_t whole = begin_header(&header, route);
	put_fact(&header, ALPN, facts->alpn);
	put_fact(&header, AUTHORITY, facts->server_name);
	size_t ssl = begin_field(&header, SSL);
	put_byte(&header, flags);
	put_u32(&header, htonl(!facts->name[0])); /* zero: a certificate came, and was verified */
	put_fact(&header, SSL_VERSION, facts->version);
	put_fact(&header, SSL_CN, facts->name);
	put_fact(&header, SSL_CIPHER, facts->cipher);
	end_field(&header, ssl);
	end_field(&header, whole);

	errno = EMSGSIZE;
	return !header.bad && send(backend, buffer, header.at, MSG_NOSIGNAL) == (ssize_t)header.at;
}

/* A value that we inherited must not pass for a fact. */
static bool set(const char *variable, const char *value)
{
	return (*value ? setenv(variable, value, true) : unsetenv(variable)) == 0;
}

bool export_facts(const struct route *route, const struct facts *facts)
{
	return set("TLSSEP_PEER_NAME", facts->name) &&
	       set("TLSSEP_PEER_ADDRESS", address_text(&route->from).text) &&
	       set("TLSSEP_LOCAL_ADDRESS", address_text(&route->to).text) &&
	       set("TLSSEP_SERVER_NAME", facts->server_name) && set("TLSSEP_ALPN", facts->alpn) &&
	       set("TLSSEP_TLS_VERSION", facts->version) && set("TLSSEP_CIPHER", facts->cipher);
}
