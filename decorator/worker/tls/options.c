#include "decorator/worker/tls/options.h"

#include <string.h>

#define CERT_FLAGS ((uint32_t)(TLSSEP_CLIENT_CERT | TLSSEP_OPTIONAL_CERT | TLSSEP_NAMELESS))
#define CLIENT_FLAGS ((uint32_t)(TLSSEP_EXPLAIN | TLSSEP_NO_IDENTITY))
#define KNOWN_FLAGS \
	(CERT_FLAGS | CLIENT_FLAGS | TLSSEP_SERVER | TLSSEP_NONBLOCK | TLSSEP_NO_SOCKET | \
	 TLSSEP_TLS13 | TLSSEP_TIED)

#define fail_invalid(error, ...) fail(error, TLSSEP_STATUS_INVALID, __VA_ARGS__)

static bool read_socket(int socket, struct handshake *handshake, struct error *error)
{
	struct ends ends = { 0 };

	if (!socket_connected(socket, &ends, error))
		return false;
	handshake->local = endpoint_of(&ends.local);
	handshake->remote = endpoint_of(&ends.remote);
	return true;
}

/* Turns "h2, http/1.1" into a length byte and the name, for each name. */
static bool read_alpn(const char *untrusted, struct handshake *handshake, struct error *error)
{
	struct message wire = MESSAGE(handshake->alpn, sizeof handshake->alpn);
	bool more = untrusted && *untrusted;

	while (more) {
		const char *name = untrusted + strspn(untrusted, " ");
		size_t size = strcspn(name, ", ");
		const char *after = name + size + strspn(name + size, " ");

		put_raw(&wire, &(uint8_t){ (uint8_t)size }, 1);
		put_raw(&wire, name, size);
		more = *after == ',';
		if (size == 0 || wire.bad || (*after && !more))
			return fail_invalid(error,
			                    "alpn takes names joined by commas, 255 bytes in all");
		untrusted = after + 1;
	}
	handshake->alpn_size = (unsigned)wire.at;
	return true;
}

static bool copy(const char *untrusted, char **ret, struct error *error)
{
	if (!untrusted)
		return true;
	*ret = strdup(untrusted);
	if (!*ret)
		return fail_memory(error);
	return true;
}

static bool read_server(const struct open_request *untrusted, struct handshake *handshake,
                        struct error *error)
{
	const char *expected = untrusted->expected_name;
	bool optional = untrusted->flags & TLSSEP_OPTIONAL_CERT;
	bool demanded = expected || untrusted->flags & TLSSEP_CLIENT_CERT;

	if (untrusted->server_name)
		return fail_invalid(error, "server_name is for clients");
	if (untrusted->flags & TLSSEP_EXPLAIN)
		return fail_invalid(error, "TLSSEP_EXPLAIN is for clients");
	if (untrusted->flags & TLSSEP_NO_IDENTITY)
		return fail_invalid(error, "TLSSEP_NO_IDENTITY is for clients");
	if (optional && demanded)
		return fail_invalid(error,
		                    "a client certificate cannot be both optional and demanded");
	if (expected && untrusted->flags & TLSSEP_NAMELESS)
		return fail_invalid(error, "give expected_name or TLSSEP_NAMELESS, but not both");
	if (expected && (!*expected || strlen(expected) >= TLSSEP_MAX_NAME_SIZE))
		return fail(error, TLSSEP_STATUS_NAME,
		            "the expected client name is empty or too long");
	if (optional)
		handshake->verify_mode = SSL_VERIFY_PEER;
	if (demanded)
		handshake->verify_mode = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
	handshake->verification.role = ROLE_SERVER;
	handshake->verification.admits_nameless = untrusted->flags & TLSSEP_NAMELESS;
	handshake->verification.server_port = handshake->local.port;
	return copy(expected, &handshake->verification.expected_client, error);
}

static bool read_expected_server(const char *untrusted, struct verification *verification,
                                 struct error *error)
{
	if (!is_uri(untrusted))
		return host_parse(untrusted, &verification->host, error);
	return host_parse_uri(untrusted, &verification->host, error) &&
	       copy(untrusted, &verification->uri, error);
}

static bool read_client(const struct open_request *untrusted, struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	struct verification *verification = &handshake->verification;
	const char *server_name = untrusted->server_name;
	struct host sni = { .name = "" };

	if (untrusted->flags & CERT_FLAGS)
		return fail_invalid(error, "only a server asks for a client certificate");
	if (!read_expected_server(untrusted->expected_name, verification, error))
		return false;
	if (!server_name && !verification->uri)
		sni = verification->host;
	if (server_name && *server_name && !host_parse(server_name, &sni, error))
		return false;
	if (sni.address_size == 0)
		memcpy(handshake->server_name, sni.name, sizeof sni.name);

	verification->role = ROLE_CLIENT;
	/* Behind a proxy, the socket's port is not the server's. */
	verification->server_port = verification->host.port ?: handshake->remote.port;
	handshake->verify_mode = SSL_VERIFY_PEER;
	if (untrusted->flags & TLSSEP_EXPLAIN) {
		verification->explanation = calloc(1, EXPLANATION_MAX);
		if (!verification->explanation)
			return fail_memory(error);
	}
	return copy(verification->host.name, &tls->wish.host, error);
}

static bool read_identity(const struct open_request *untrusted, struct identity_wish *wish,
                          struct error *error)
{
	bool brings_key = untrusted->supplied_sizes[SUPPLY_KEY] > 0;

	wish->none = untrusted->flags & TLSSEP_NO_IDENTITY;
	if (brings_key && untrusted->identity)
		return fail_invalid(error, "give a key or name an identity, but not both");
	if (brings_key && wish->none)
		return fail_invalid(error, "give a key or TLSSEP_NO_IDENTITY, but not both");
	return copy(untrusted->identity, &wish->name, error);
}

bool options_read(const struct open_request *untrusted, int socket, struct tls *tls,
                  struct error *error)
{
	struct handshake *handshake = tls->handshake;

	if (untrusted->flags & ~KNOWN_FLAGS)
		return fail_invalid(error, "the options hold an unknown flag");
	handshake->tls13_only = untrusted->flags & TLSSEP_TLS13;
	tls->is_tied = untrusted->flags & TLSSEP_TIED;
	memcpy(handshake->supplies.sizes, untrusted->supplied_sizes,
	       sizeof handshake->supplies.sizes);
	if (!read_socket(socket, handshake, error) ||
	    !read_alpn(untrusted->alpn, handshake, error) ||
	    !read_identity(untrusted, &tls->wish, error) ||
	    !copy(untrusted->pins, &handshake->supplies.pins, error))
		return false;
	if (untrusted->flags & TLSSEP_SERVER)
		return read_server(untrusted, handshake, error);
	return read_client(untrusted, tls, error);
}
