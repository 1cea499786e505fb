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
		return "the peer offers no key exchange group that the policy allows";
	case SSL_R_EXCESSIVE_MESSAGE_SIZE:
		return "the peer's chain, or another of its messages, is too large";
	default:
		return "TLS failed";
	}
}

static void describe_alert(int alert, struct error *ret)
{
	bool about_certificate =
		(alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
		alert == SSL_AD_UNKNOWN_CA;

	if (alert == SSL_AD_CERTIFICATE_REQUIRED)
		error_set(ret, TLSSEP_STATUS_REFUSED,
		          "the peer demands a client certificate (alert: certificate required)");
	else
		error_set(ret, TLSSEP_STATUS_REFUSED, "the peer refused %s (alert: %s)",
		          about_certificate                  ? "our certificate"
		          : alert == SSL_AD_PROTOCOL_VERSION ? "our TLS versions"
		                                             : "the connection",
		          SSL_alert_desc_string_long(alert));
}

void describe_failure(const SSL *ssl, struct error *ret)
{
	unsigned long code = ERR_peek_error();
	int reason = ERR_GET_LIB(code) == ERR_LIB_SSL ? ERR_GET_REASON(code) : 0;

	if (callback_failure.status != TLSSEP_STATUS_OK)
		*ret = callback_failure;
	else if (reason >= SSL_AD_REASON_OFFSET && reason < SSL_AD_REASON_OFFSET + 256)
		describe_alert(reason - SSL_AD_REASON_OFFSET, ret);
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
