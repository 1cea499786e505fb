#include "cli/proxy/handover.h"

#include "channel/message.h"

#include <stdio.h>
#include <string.h>

/* From haproxy's proxy-protocol.txt, section 2.2. */
#define SIGNATURE "\r\n\r\n\0\r\nQUIT\n"
enum { VERSION_2_PROXY = 0x21, UNSPECIFIED = 0x00, TCP_4 = 0x11, TCP_6 = 0x21 };
enum { ALPN = 0x01, AUTHORITY = 0x02, SSL = 0x20, SSL_VERSION, SSL_CN, SSL_CIPHER };
enum { CLIENT_SSL = 0x01, CLIENT_CERT_CONNECTION = 0x02, CLIENT_CERT_SESSION = 0x04 };
enum { VERIFIED = 0, NOT_VERIFIED = 1 };

static void copy_fact(tlssep_desc_t *tls, tlssep_info_t fact, char *ret, size_t size)
{
	if (tlssep_info(tls, fact, ret, size, NULL) != TLSSEP_STATUS_OK)
		ret[0] = '\0';
}

void read_facts(tlssep_desc_t *tls, struct facts *ret)
{
	char methods[TLSSEP_MAX_NAME_SIZE], resumed[sizeof "yes"];

	copy_fact(tls, TLSSEP_INFO_PEER_NAME, ret->name, sizeof ret->name);
	copy_fact(tls, TLSSEP_INFO_PEER_SUBJECT, ret->subject, sizeof ret->subject);
	copy_fact(tls, TLSSEP_INFO_SERVER_NAME, ret->server_name, sizeof ret->server_name);
	copy_fact(tls, TLSSEP_INFO_ALPN, ret->alpn, sizeof ret->alpn);
	copy_fact(tls, TLSSEP_INFO_VERSION, ret->version, sizeof ret->version);
	copy_fact(tls, TLSSEP_INFO_CIPHER, ret->cipher, sizeof ret->cipher);
	copy_fact(tls, TLSSEP_INFO_METHODS, methods, sizeof methods);
	copy_fact(tls, TLSSEP_INFO_RESUMED, resumed, sizeof resumed);
	ret->has_certificate = methods[0] != '\0';
	ret->resumed = strcmp(resumed, "yes") == 0;
}

static void put_version_1(struct message *header, const struct client_ends *ends)
{
	int family = ends->from.any.sa_family;
	char line[sizeof "PROXY TCP6   65535 65535\r\n" + 2 * sizeof(struct address_text)] =
		"PROXY UNKNOWN\r\n";

	if (family == AF_INET || family == AF_INET6)
		snprintf(line, sizeof line, "PROXY %s %s %s %u %u\r\n",
		         family == AF_INET ? "TCP4" : "TCP6", address_host_text(&ends->from).text,
		         address_host_text(&ends->to).text, address_port(&ends->from),
		         address_port(&ends->to));
	put_raw(header, line, strlen(line));
}

static void put_byte(struct message *header, uint8_t byte)
{
	put_raw(header, &byte, 1);
}

/* Leaves room for a length, which end_field() fills in. */
static size_t begin_field(struct message *header, uint8_t type)
{
	put_byte(header, type);
	put_raw(header, &(uint16_t){ 0 }, sizeof(uint16_t));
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

/* Begins the field that holds all the rest of the header. */
static size_t begin_addresses(struct message *header, const struct client_ends *ends)
{
	const struct address *from = &ends->from, *to = &ends->to;
	uint16_t ports[] = { htons(address_port(from)), htons(address_port(to)) };
	size_t start;

	if (from->any.sa_family == AF_INET) {
		start = begin_field(header, TCP_4);
		put_raw(header, &from->v4.sin_addr, sizeof(struct in_addr));
		put_raw(header, &to->v4.sin_addr, sizeof(struct in_addr));
	} else if (from->any.sa_family == AF_INET6) {
		start = begin_field(header, TCP_6);
		put_raw(header, &from->v6.sin6_addr, sizeof(struct in6_addr));
		put_raw(header, &to->v6.sin6_addr, sizeof(struct in6_addr));
	} else {
		return begin_field(header, UNSPECIFIED);
	}
	put_raw(header, ports, sizeof ports);
	return start;
}

static void put_version_2(struct message *header, const struct client_ends *ends,
                          const struct facts *facts)
{
	uint8_t flags = CLIENT_SSL;

	if (facts->has_certificate)
		flags |= CLIENT_CERT_SESSION;
	if (facts->has_certificate && !facts->resumed)
		flags |= CLIENT_CERT_CONNECTION;

	put_raw(header, SIGNATURE, sizeof SIGNATURE - 1);
	put_byte(header, VERSION_2_PROXY);
	size_t whole = begin_addresses(header, ends);
	put_fact(header, ALPN, facts->alpn);
	put_fact(header, AUTHORITY, facts->server_name);
	size_t ssl = begin_field(header, SSL);
	put_byte(header, flags);
	put_u32(header, htonl(facts->has_certificate ? VERIFIED : NOT_VERIFIED));
	put_fact(header, SSL_VERSION, facts->version);
	put_fact(header, SSL_CN, facts->name);
	put_fact(header, SSL_CIPHER, facts->cipher);
	end_field(header, ssl);
	end_field(header, whole);
}

bool send_proxy_header(int backend, enum proxy_protocol version, const struct client_ends *ends,
                       const struct facts *facts)
{
	uint8_t buffer[2048]; /* any new socket takes this much at once */
	struct message header = MESSAGE(buffer, sizeof buffer);

	if (version == PROXY_VERSION_1)
		put_version_1(&header, ends);
	else
		put_version_2(&header, ends, facts);

	errno = EMSGSIZE;
	return !header.bad && send(backend, buffer, header.at, MSG_NOSIGNAL) == (ssize_t)header.at;
}

bool export_facts(const struct client_ends *ends, const struct facts *facts)
{
	struct address_text from = address_text(&ends->from), to = address_text(&ends->to);
	const struct {
		const char *name, *value;
	} variables[] = {
		{ "TLSSEP_PEER_NAME", facts->name },
		{ "TLSSEP_PEER_SUBJECT", facts->subject },
		{ "TLSSEP_PEER_ADDRESS", from.text },
		{ "TLSSEP_LOCAL_ADDRESS", to.text },
		{ "TLSSEP_SERVER_NAME", facts->server_name },
		{ "TLSSEP_ALPN", facts->alpn },
		{ "TLSSEP_TLS_VERSION", facts->version },
		{ "TLSSEP_CIPHER", facts->cipher },
	};

	for (size_t i = 0; i < COUNT(variables); i++) {
		/* A value that we inherited must not pass for a fact. */
		if (unsetenv(variables[i].name) < 0)
			return false;
		if (variables[i].value[0] &&
		    setenv(variables[i].name, variables[i].value, true) < 0)
			return false;
	}
	return true;
}
