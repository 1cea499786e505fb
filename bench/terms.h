/* The version, cipher and group, for the back ends that run on OpenSSL. */
#ifndef TERMS_H
#define TERMS_H

#include "bench.h"

#include <openssl/ssl.h>
#include <stdio.h>

#define OPENSSL_SUITE_12 "ECDHE-ECDSA-AES128-GCM-SHA256"

static inline bool openssl_facts(SSL *ssl, struct facts *ret)
{
	const char *group = SSL_group_to_name(ssl, (int)SSL_get_negotiated_group(ssl));

	(void)snprintf(ret->version, sizeof ret->version, "%s", SSL_get_version(ssl));
	(void)snprintf(ret->cipher, sizeof ret->cipher, "%s",
	               SSL_CIPHER_standard_name(SSL_get_current_cipher(ssl)));
	(void)snprintf(ret->group, sizeof ret->group, "%s", group ? group : "");
	ret->resumed = SSL_session_reused(ssl);
	return true;
}

/* Tells whether a handshake failed because the client does not know the server's CA. */
static inline bool openssl_refused(SSL *ssl)
{
	if (settings.server)
		return SSL_get_shutdown(ssl) & SSL_RECEIVED_SHUTDOWN;
	return SSL_get_verify_result(ssl) == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY;
}

#endif
