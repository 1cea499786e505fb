#include "decorator/worker/tls/failure.h"

#include <openssl/err.h>

/* OpenSSL returns straight after a callback fails, so no other connection can get in between. */
static struct error callback_failure;

void note_callback_failure(const struct error *error)
{
	callback_failure = *error;
}

static const char *meaning_of(int reason)
{
	switch (reason) {
	case SSL_R_UNSUPPORTED_PROTOCOL:
	case SSL_R_VERSION_TOO_LOW:
		return "the peer offers only a TLS version that is older than the policy allows";
	case SSL_R_WRONG_VERSION_NUMBER:
	case SSL_R_HTTP_REQUEST:
	case SSL_R_HTTPS_PROXY_REQUEST:
		return "the peer does not speak TLS";
	case SSL_R_NO_SHARED_CIPHER:
		return "the peer offers no cipher suite that the policy allows and our key suits";
	case SSL_R_NO_SUITABLE_KEY_SHARE:
	case SSL_R_NO_SHARED_GROUPS:
		return "the peer offers no key exchange group that the policy allows";
	case SSL_R_NO_SHARED_SIGNATURE_ALGORITHMS:
	case SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM:
		return "the peer offers no signature algorithm that the policy allows and our key "
		       "suits";
	case SSL_R_DH_KEY_TOO_SMALL:
		return "the server's Diffie-Hellman group is weaker than the policy allows";
	case SSL_R_EXCESSIVE_MESSAGE_SIZE:
		return "the peer's chain, or another of its messages, is too large";
	default:
		return "TLS failed";
	}
}

static bool awaits_server_hello(const SSL *ssl)
{
	return SSL_get_state(ssl) == TLS_ST_CW_CLNT_HELLO;
}

/* TLS has one vague alert for several causes. How far the handshake has come tells them apart. */
static const char *meaning_of_handshake_failure(const SSL *ssl)
{
	const struct handshake *handshake = tls_of(ssl)->handshake;

	if (awaits_server_hello(ssl))
		return "the server refused our hello; most likely it shares no cipher suite or "
		       "group "
		       "with us, and we offer only AEAD suites with forward secrecy";
	if (handshake && handshake->certificate_requested && !SSL_get_certificate(ssl))
		return "the peer demands a client certificate, and we have none for it";
	return "the peer refused the connection";
}

static const char *meaning_of_alert(const SSL *ssl, int alert)
{
	if (tls_of(ssl)->declined_renegotiation)
		return "the peer asked to renegotiate, which we never do, and it would not go on "
		       "without";
	switch (alert) {
	case SSL_AD_BAD_CERTIFICATE:
	case SSL_AD_UNSUPPORTED_CERTIFICATE:
	case SSL_AD_CERTIFICATE_REVOKED:
	case SSL_AD_CERTIFICATE_EXPIRED:
	case SSL_AD_CERTIFICATE_UNKNOWN:
	case SSL_AD_UNKNOWN_CA:
		return "the peer refused our certificate";
	case SSL_AD_CERTIFICATE_REQUIRED:
		return "the peer demands a client certificate";
	case SSL_AD_PROTOCOL_VERSION:
		return "the peer refused our TLS versions";
	case SSL_AD_UNRECOGNIZED_NAME:
		return "the server has no site for the name that we sent (SNI)";
	case SSL_AD_NO_APPLICATION_PROTOCOL:
		return "the server takes none of our application protocols (ALPN)";
	case SSL_AD_HANDSHAKE_FAILURE:
	case SSL_AD_INSUFFICIENT_SECURITY:
		return meaning_of_handshake_failure(ssl);
	default:
		return "the peer refused the connection";
	}
}

static void describe_alert(const SSL *ssl, int alert, struct error *ret)
{
	const char *name = SSL_alert_desc_string_long(alert);

	/* OpenSSL has no name for this one. */
	if (alert == SSL_AD_CERTIFICATE_REQUIRED)
		name = "certificate required";
	error_set(ret, TLSSEP_STATUS_REFUSED, "%s (alert: %s)", meaning_of_alert(ssl, alert), name);
}

const char *likely_cause_of_end(const struct tls *tls)
{
	if (tls->declined_renegotiation)
		return ", after we had declined to renegotiate";
	if (tls->ssl && awaits_server_hello(tls->ssl))
		return "; some servers do that when they share no version or cipher suite with us";
	return "";
}

void describe_failure(const SSL *ssl, struct error *ret)
{
	unsigned long code = ERR_peek_error();
	int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;

	if (callback_failure.status != TLSSEP_STATUS_OK)
		*ret = callback_failure;
	else if (reason >= SSL_AD_REASON_OFFSET && reason < SSL_AD_REASON_OFFSET + 256)
		describe_alert(ssl, reason - SSL_AD_REASON_OFFSET, ret);
	else if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
		error_set(ret, TLSSEP_STATUS_UNTRUSTED, "the client sent no certificate");
	else if (!code && SSL_get_shutdown(ssl) & SSL_RECEIVED_SHUTDOWN)
		error_set(ret, TLSSEP_STATUS_REFUSED, "the peer closed TLS during the handshake");
	else
		error_set(ret, TLSSEP_STATUS_PROTOCOL, "%s (%s)", meaning_of(reason),
		          openssl_cause());
	callback_failure.status = TLSSEP_STATUS_OK;
	ERR_clear_error();
}
