/* What the application asks of a connection, and the socket that it hands over. */
#include "decorator/worker/worker.h"

#include "channel/socket.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <stdio.h>
#include <string.h>

#define CERT_FLAGS ((uint32_t)(TLSSEP_CLIENT_CERT | TLSSEP_OPTIONAL_CERT))
#define KNOWN_FLAGS \
	(CERT_FLAGS | TLSSEP_SERVER | TLSSEP_NONBLOCK | TLSSEP_NO_SOCKET | TLSSEP_TLS13 | \
	 TLSSEP_EXPLAIN)

#define fail_invalid(error, ...) fail(error, TLSSEP_STATUS_INVALID, __VA_ARGS__)

/* Returns the port, or 0 if the address is not IP. */
static uint16_t describe_address(const struct sockaddr_storage *address, char ret[static 64])
{
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
	char text[INET6_ADDRSTRLEN];

	if (address->ss_family == AF_INET) {
		inet_ntop(AF_INET, &v4->sin_addr, text, sizeof text);
		(void)snprintf(ret, 64, "%s:%u", text, ntohs(v4->sin_port));
		return ntohs(v4->sin_port);
	}
	if (address->ss_family != AF_INET6)
		return 0;
	inet_ntop(AF_INET6, &v6->sin6_addr, text, sizeof text);
	(void)snprintf(ret, 64, "[%s]:%u", text, ntohs(v6->sin6_port));
	return ntohs(v6->sin6_port);
}

static bool read_socket(int socket, struct handshake *handshake, struct error *error)
{
	struct ends ends = { 0 };

	if (!socket_connected(socket, &ends, error))
		return false;
	uint16_t local_port = describe_address(&ends.local, handshake->local);
	uint16_t remote_port = describe_address(&ends.remote, handshake->remote);
	handshake->server_port = handshake->role == ROLE_SERVER ? local_port : remote_port;
	wire_configure(socket, false);
	return true;
}

static bool read_alpn(const char *untrusted, struct handshake *handshake, struct error *error)
{
	struct message wire = MESSAGE(handshake->alpn, sizeof handshake->alpn);

	for (const char *at = untrusted; at && *untrusted; at++) {
		at += strspn(at, " ");
		size_t size = strcspn(at, ", ");
		put_raw(&wire, &(uint8_t){ (uint8_t)size }, 1);
		put_raw(&wire, at, size);
		at += size + strspn(at + size, " ");
		if (size == 0 || wire.bad || (*at && *at != ','))
			return fail_invalid(error,
			                    "alpn takes names joined by commas, 255 bytes in all");
		if (!*at)
			break;
	}
	handshake->alpn_size = (unsigned)wire.at;
	return true;
}

static bool copy(const char *untrusted, char **ret, struct error *error)
{
	return !untrusted || (*ret = strdup(untrusted)) || fail_memory(error);
}

static bool read_server(const struct open_request *untrusted, struct handshake *handshake,
                        struct error *error)
{
	const char *expected = untrusted->expected_name;

	if (untrusted->server_name || untrusted->flags & TLSSEP_EXPLAIN)
		return fail_invalid(error, "%s is for clients",
		                    untrusted->server_name ? "server_name" : "TLSSEP_EXPLAIN");
	if (untrusted->flags & TLSSEP_OPTIONAL_CERT &&
	    (expected || untrusted->flags & TLSSEP_CLIENT_CERT))
		return fail_invalid(error,
		                    "a client certificate cannot be both optional and demanded");
	if (expected && (!*expected || strlen(expected) >= TLSSEP_MAX_NAME_SIZE))
		return fail(error, TLSSEP_STATUS_NAME,
		            "the expected client name is empty or too long");
	if (untrusted->flags & TLSSEP_OPTIONAL_CERT)
		handshake->verify_mode = SSL_VERIFY_PEER;
	if (expected || untrusted->flags & TLSSEP_CLIENT_CERT)
		handshake->verify_mode = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
	return copy(expected, &handshake->expected_client, error);
}

static bool read_client(const struct open_request *untrusted, struct handshake *handshake,
                        struct error *error)
{
	const char *server_name = untrusted->server_name ?: untrusted->expected_name;
	struct host sni = { .name = "" };

	if (untrusted->flags & CERT_FLAGS)
		return fail_invalid(error, "only a server asks for a client certificate");
	if (!host_parse(untrusted->expected_name, &handshake->host, error) ||
	    (*server_name && !host_parse(server_name, &sni, error)))
		return false;
	if (sni.address_size == 0)
		memcpy(handshake->server_name, sni.name, sizeof sni.name);
	/* Behind a proxy, the socket's port is not the server's. */
	handshake->server_port = handshake->host.port ?: handshake->server_port;
	handshake->verify_mode = SSL_VERIFY_PEER;
	return !(untrusted->flags & TLSSEP_EXPLAIN) ||
	       (handshake->explanation = calloc(1, EXPLANATION_MAX)) || fail_memory(error);
}

bool options_read(const struct open_request *untrusted, int socket, struct handshake *handshake,
                  struct error *error)
{
	handshake->role = untrusted->flags & TLSSEP_SERVER ? ROLE_SERVER : ROLE_CLIENT;
	handshake->tls13_only = untrusted->flags & TLSSEP_TLS13;
	if (untrusted->flags & ~KNOWN_FLAGS)
		return fail_invalid(error, "the options hold an unknown flag");
	return read_socket(socket, handshake, error) &&
	       read_alpn(untrusted->alpn, handshake, error) &&
	       copy(untrusted->identity, &handshake->identity, error) &&
	       (handshake->role == ROLE_SERVER ? read_server : read_client)(untrusted, handshake,
	                                                                    error);
}
