/* What a program asks about its connection. libssl's own object knows of no handshake. */
#include "preload/openssl/objects.h"

#include <string.h>

/* Before the first call on an object, an empty connection answers for it. */
static const struct connection *facts_of(const SSL *ssl)
{
	static const struct connection none;
	const struct connection *connection = find_connection(ssl);

	return connection ? connection : &none;
}

static bool is_open(const SSL *ssl)
{
	return facts_of(ssl)->tunnel.stage == STAGE_OPEN;
}

/*
 * libssl calls the next two itself, and must get its own answers. If it believed the handshake
 * over, it would send records in clear text.
 */
static bool is_libssl(const void *caller)
{
	return same_library(caller, REAL(SSL_in_init));
}

HOOK int SSL_in_init(const SSL *ssl)
{
	if (is_open(ssl) && !is_libssl(__builtin_return_address(0)))
		return 0;
	return REAL(SSL_in_init)(ssl);
}

HOOK int SSL_in_before(const SSL *ssl)
{
	if (facts_of(ssl)->tunnel.stage != STAGE_NEW && !is_libssl(__builtin_return_address(0)))
		return 0;
	return REAL(SSL_in_before)(ssl);
}

HOOK int SSL_is_init_finished(const SSL *ssl)
{
	return is_open(ssl);
}

HOOK OSSL_HANDSHAKE_STATE SSL_get_state(const SSL *ssl)
{
	return is_open(ssl) ? TLS_ST_OK : REAL(SSL_get_state)(ssl);
}

HOOK const char *SSL_state_string(const SSL *ssl)
{
	return is_open(ssl) ? "SSLOK" : REAL(SSL_state_string)(ssl);
}

HOOK const char *SSL_state_string_long(const SSL *ssl)
{
	if (is_open(ssl))
		return "SSL negotiation finished successfully";
	return REAL(SSL_state_string_long)(ssl);
}

HOOK int SSL_version(const SSL *ssl)
{
	const struct connection *facts = facts_of(ssl);

	if (!facts->cipher)
		return REAL(SSL_version)(ssl);
	return facts->tunnel.tls13 ? TLS1_3_VERSION : TLS1_2_VERSION;
}

/* The version in the hello's old field, which stops at TLS 1.2. */
HOOK int SSL_client_version(const SSL *ssl)
{
	return facts_of(ssl)->cipher ? TLS1_2_VERSION : REAL(SSL_client_version)(ssl);
}

HOOK const char *SSL_get_version(const SSL *ssl)
{
	const struct connection *facts = facts_of(ssl);

	if (!facts->cipher)
		return REAL(SSL_get_version)(ssl);
	return facts->tunnel.tls13 ? "TLSv1.3" : "TLSv1.2";
}

HOOK const SSL_CIPHER *SSL_get_current_cipher(const SSL *ssl)
{
	return facts_of(ssl)->cipher;
}

HOOK int SSL_session_reused(const SSL *ssl)
{
	return facts_of(ssl)->tunnel.resumed;
}

HOOK void SSL_get0_alpn_selected(const SSL *ssl, const unsigned char **data, unsigned int *size)
{
	const char *protocol = facts_of(ssl)->tunnel.protocol;

	*size = (unsigned)strlen(protocol);
	*data = *size > 0 ? (const unsigned char *)protocol : NULL;
}

HOOK chain_t *SSL_get_peer_cert_chain(const SSL *ssl)
{
	return facts_of(ssl)->chain;
}

HOOK chain_t *SSL_get0_verified_chain(const SSL *ssl)
{
	return facts_of(ssl)->verified_chain;
}

HOOK X509 *SSL_get0_peer_certificate(const SSL *ssl)
{
	return STACK_ITEM(facts_of(ssl)->chain, 0);
}

HOOK X509 *SSL_get1_peer_certificate(const SSL *ssl)
{
	X509 *leaf = SSL_get0_peer_certificate(ssl);

	return leaf && REAL(X509_up_ref)(leaf) ? leaf : NULL;
}

HOOK const SSL_CIPHER *SSL_get_pending_cipher(const SSL *ssl)
{
	return facts_of(ssl)->cipher;
}

/* A program that has switched libssl's own refusal off may still act on this. */
HOOK long SSL_get_verify_result(const SSL *ssl)
{
	struct connection *connection = find_connection(ssl);
	long result = REAL(SSL_get_verify_result)(ssl);

	if (result != X509_V_OK && is_open(ssl))
		tunnel_doubt(&connection->tunnel, REAL(X509_verify_cert_error_string)(result));
	return result;
}

/* With a size of 0, the program asks how many bytes there are. */
static size_t copy_random(const struct hello_random *random, unsigned char *out, size_t size)
{
	if (size == 0)
		return sizeof random->bytes;
	if (!random->seen)
		return 0;
	size = MIN(size, sizeof random->bytes);
	memcpy(out, random->bytes, size);
	return size;
}

HOOK size_t SSL_get_client_random(const SSL *ssl, unsigned char *out, size_t size)
{
	return copy_random(&facts_of(ssl)->tunnel.pump.client_random, out, size);
}

HOOK size_t SSL_get_server_random(const SSL *ssl, unsigned char *out, size_t size)
{
	return copy_random(&facts_of(ssl)->tunnel.pump.server_random, out, size);
}

HOOK int SSL_export_keying_material(SSL *ssl, unsigned char *out, size_t size, const char *label,
                                    size_t label_size, const unsigned char *context,
                                    size_t context_size, int use_context)
{
	(void)context; /* Only an empty one is served. */
	return tunnel_export(&facts_of(ssl)->tunnel, label, label_size, use_context != 0,
	                     use_context ? context_size : 0, out, size);
}

/* Most of the requests that libssl's macros make through this call are settings. */
HOOK long SSL_ctrl(SSL *ssl, int request, long number, void *pointer)
{
	if (request == SSL_CTRL_GET_EXTMS_SUPPORT && is_open(ssl)) {
		const struct tunnel *tunnel = &facts_of(ssl)->tunnel;

		return !tunnel->tls13 && tunnel->has_binding;
	}
	/* The decorator never renegotiates, and refuses a server that could do so unsafely. */
	if (request == SSL_CTRL_GET_RI_SUPPORT && is_open(ssl))
		return !facts_of(ssl)->tunnel.tls13;
	return REAL(SSL_ctrl)(ssl, request, number, pointer);
}
