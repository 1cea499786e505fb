#include "decorator/worker/tls/context.h"

#include "decorator/worker/base/cache.h"
#include "decorator/worker/tls/failure.h"
#include "decorator/worker/tls/identity.h"
#include "decorator/worker/tls/narrow.h"
#include "decorator/worker/tls/session.h"
#include "decorator/worker/verify/staple.h"
#include "decorator/worker/verify/verify.h"

#include <string.h>

/* An address, or anything else that is no host name, counts as no SNI. */
static void read_server_name(SSL *ssl, struct handshake *handshake)
{
	enum { HEADER = 5 }; /* the list's length, the name's type, the name's length */
	char text[TLSSEP_MAX_NAME_SIZE] = "";
	const uint8_t *untrusted;
	struct error ignored;
	struct host host;
	size_t size;

	handshake->server_name[0] = '\0';
	if (!SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &untrusted, &size) ||
	    size <= HEADER || size - HEADER >= sizeof text)
		return;
	memcpy(text, untrusted + HEADER, size - HEADER);
	if (strlen(text) == size - HEADER && host_parse(text, &host, &ignored) &&
	    !host.address_size)
		memcpy(handshake->server_name, host.name, sizeof host.name);
}

/* Runs before OpenSSL looks for a session, which the SNI callback does not. */
static int on_client_hello(SSL *ssl, int *alert, void *unused)
{
	struct tls *tls = tls_of(ssl);
	struct error error;

	(void)unused;
	*alert = SSL_AD_INTERNAL_ERROR;
	if (!tls->handshake)
		return SSL_CLIENT_HELLO_ERROR;
	read_server_name(ssl, tls->handshake);
	if (identities_fetch(tls, &error) && session_bind(tls, &error))
		return SSL_CLIENT_HELLO_SUCCESS;
	note_callback_failure(&error);
	return SSL_CLIENT_HELLO_ERROR;
}

/* RFC 6066, 3: a server that has used the name says so. OpenSSL calls this on a client too. */
static int on_server_name(SSL *ssl, int *alert, void *unused)
{
	const struct handshake *handshake = tls_of(ssl)->handshake;

	(void)unused;
	*alert = SSL_AD_UNRECOGNIZED_NAME;
	if (SSL_is_server(ssl) && handshake && handshake->server_name[0])
		return SSL_TLSEXT_ERR_OK;
	return SSL_TLSEXT_ERR_NOACK;
}

static bool will_sign_with_rsa(const SSL *ssl)
{
	const EVP_PKEY *key = SSL_get_privatekey(ssl);

	return !SSL_session_reused(ssl) && key && EVP_PKEY_is_a(key, "RSA");
}

/*
 * OpenSSL holds a flight until it is whole, but the peer could be working on its first part. So a
 * certificate leaves before the keeper signs. A server with time to spare also sends its hello
 * before it works out the keys, unless the client would only wait longer for a slow signature.
 */
static bool is_worth_sending(const SSL *ssl, const struct handshake *handshake)
{
	OSSL_HANDSHAKE_STATE written = SSL_get_state(ssl);

	if (written == TLS_ST_SW_CERT || written == TLS_ST_CW_CERT)
		return true;
	if (written != TLS_ST_SW_SRVR_HELLO || SSL_version(ssl) < TLS1_3_VERSION)
		return false;
	return handshake->is_alone && !will_sign_with_rsa(ssl);
}

static void on_progress(const SSL *ssl, int event, int alert)
{
	struct tls *tls = tls_of(ssl);

	if (event & SSL_CB_LOOP && tls->handshake && is_worth_sending(ssl, tls->handshake))
		tls->send_ahead(tls->owner);
	/* OpenSSL declines to renegotiate with a mere warning, and the peer may go on. */
	if (event == SSL_CB_WRITE_ALERT && (alert & 0xff) == SSL_AD_NO_RENEGOTIATION)
		tls->declined_renegotiation = true;
}

static int on_protocols(SSL *ssl, const uint8_t **ret, uint8_t *ret_size, const uint8_t *offered,
                        unsigned offered_size, void *unused)
{
	static const struct error none_in_common = {
		TLSSEP_STATUS_PROTOCOL, "the client offers none of our application protocols (ALPN)"
	};
	const struct handshake *handshake = tls_of(ssl)->handshake;

	(void)unused;
	if (handshake->alpn_size == 0)
		return SSL_TLSEXT_ERR_NOACK;
	if (SSL_select_next_proto((uint8_t **)ret, ret_size, handshake->alpn, handshake->alpn_size,
	                          offered, offered_size) == OPENSSL_NPN_NEGOTIATED)
		return SSL_TLSEXT_ERR_OK;
	note_callback_failure(&none_in_common);
	return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int on_peer_chain(X509_STORE_CTX *presented, void *unused)
{
	const SSL *ssl =
		X509_STORE_CTX_get_ex_data(presented, SSL_get_ex_data_X509_STORE_CTX_idx());
	struct handshake *handshake = tls_of(ssl)->handshake;
	struct error error;

	(void)unused;
	if (!handshake)
		return 0;
	if (verify_peer(&handshake->verification, presented, &error))
		return 1;
	note_callback_failure(&error);
	return 0;
}

static int on_staple(SSL *ssl, void *unused)
{
	struct error error;

	(void)unused;
	if (SSL_is_server(ssl))
		return identity_send_staple(ssl);
	if (verify_staple(&tls_of(ssl)->handshake->verification, ssl, &error))
		return 1;
	note_callback_failure(&error);
	return 0;
}

static SSL_CTX *context_new(enum role role, const struct narrowing *narrowing, struct error *error)
{
	AUTO(SSL_CTX) context = suites_context(error);

	if (!context)
		return NULL;
	if (role == ROLE_SERVER && !suites_narrow_for_server(context, narrowing, error))
		return NULL;
	if (role == ROLE_CLIENT && !suites_narrow(context, narrowing, error))
		return NULL;
	/* The system's policy could turn these on. Anyone with the socket can read kTLS's keys. */
	SSL_CTX_clear_options(context, SSL_OP_ENABLE_KTLS | SSL_OP_ALLOW_NO_DHE_KEX |
	                                       SSL_OP_ALLOW_UNSAFE_LEGACY_RENEGOTIATION);
	SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION);
	SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
	/* Without read-ahead, all input that OpenSSL has not parsed is still ours. */
	SSL_CTX_set_read_ahead(context, 0);
	SSL_CTX_set_post_handshake_auth(context, 1);
	SSL_CTX_set_cert_verify_callback(context, on_peer_chain, NULL);
	SSL_CTX_set_cert_cb(context, identity_present, NULL);
	SSL_CTX_set_client_hello_cb(context, on_client_hello, NULL);
	SSL_CTX_set_tlsext_servername_callback(context, on_server_name);
	SSL_CTX_set_info_callback(context, on_progress);
	SSL_CTX_set_alpn_select_cb(context, on_protocols, NULL);
	SSL_CTX_set_tlsext_status_cb(context, on_staple);
	session_configure(context);
	return TAKE(context);
}

static void context_release(void *context)
{
	SSL_CTX_free(context);
}

DEFINE_CACHE(contexts, MEGABYTES(16), context_release);

SSL_CTX *context_for(enum role role, struct narrowing narrowing, struct error *error)
{
	enum { CONTEXT_COST = 32 * 1024 };
	static uint8_t buffer[QUESTION_MAX];
	struct message encoded = MESSAGE(buffer, sizeof buffer);

	put_u32(&encoded, role);
	code_narrowing(ENCODER(&encoded), &narrowing);
	struct span key = { encoded.data, encoded.at };
	SSL_CTX *context = cache_get(&contexts, key);
	if (context)
		return context;
	context = context_new(role, &narrowing, error);
	if (!context || !cache_put(&contexts, key, context, CONTEXT_COST, NEVER, error))
		return NULL;
	return context;
}
