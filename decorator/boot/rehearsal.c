#include "decorator/boot/rehearsal.h"

#include "decorator/pki/suites.h"

#include <openssl/err.h>

#define FLIGHTS 3 /* of each side: enough for a second hello, and for the tickets */

static X509 *self_signed(EVP_PKEY *key)
{
	AUTO(X509) certificate = X509_new();

	if (!certificate || !X509_set_pubkey(certificate, key))
		return NULL;
	if (!X509_gmtime_adj(X509_getm_notBefore(certificate), -60) ||
	    !X509_gmtime_adj(X509_getm_notAfter(certificate), 60))
		return NULL;
	if (!X509_sign(certificate, key, EVP_sha256()))
		return NULL;
	return TAKE(certificate);
}

/* The context presents a new certificate, and trusts only that. */
static bool give_identity(SSL_CTX *context)
{
	AUTO(EVP_PKEY) key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
	if (!key)
		return false;
	AUTO(X509) certificate = self_signed(key);
	if (!certificate || !SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1))
		return false;
	return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1;
}

static void shake_hands(SSL_CTX *context)
{
	AUTO(SSL) client = SSL_new(context);
	AUTO(SSL) server = SSL_new(context);
	BIO *clients_end, *servers_end;
	char byte;

	if (!client || !server || !BIO_new_bio_pair(&clients_end, 0, &servers_end, 0))
		return;
	SSL_set_bio(client, clients_end, clients_end);
	SSL_set_bio(server, servers_end, servers_end);
	SSL_set_connect_state(client);
	SSL_set_accept_state(server);
	for (int i = 0; i < FLIGHTS; i++) {
		SSL_read(client, &byte, 1);
		SSL_read(server, &byte, 1);
	}
}

void rehearse_handshake(void)
{
	SSL_CTX *context = SSL_CTX_new(TLS_method());

	if (context && give_identity(context))
		shake_hands(context);
	SSL_CTX_free(context);
	ERR_clear_error();
}
