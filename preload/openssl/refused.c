/* The calls that cannot be served. Each prints a line, and fails in its own way. */
#include "preload/openssl/calls.h"

#if OPENSSL_VERSION_MAJOR >= 4
#include <openssl/ech.h>
#endif

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define REFUSE(type, name, result, ...) \
	HOOK type name(__VA_ARGS__) \
	{ \
		complain_unsupported(#name); \
		connection_fail(connection_of(ssl), ERR_R_UNSUPPORTED); \
		return result; \
	}

REFUSE(int, SSL_accept, -1, SSL *ssl)
REFUSE(int, SSL_stateless, -1, SSL *ssl)
REFUSE(int, DTLSv1_listen, -1, SSL *ssl, BIO_ADDR *client)
REFUSE(int, SSL_read_early_data, SSL_READ_EARLY_DATA_ERROR, SSL *ssl, void *data, size_t size,
       size_t *done)
REFUSE(int, SSL_write_early_data, 0, SSL *ssl, const void *data, size_t size, size_t *done)
REFUSE(int, SSL_export_keying_material_early, 0, SSL *ssl, unsigned char *out, size_t size,
       const char *label, size_t label_size, const unsigned char *context, size_t context_size)
REFUSE(ossl_ssize_t, SSL_sendfile, -1, SSL *ssl, int fd, off_t offset, size_t size, int flags)
REFUSE(int, SSL_check_chain, 0, SSL *ssl, X509 *leaf, EVP_PKEY *key, chain_t *chain)
REFUSE(int, SSL_renegotiate, 0, SSL *ssl)
REFUSE(int, SSL_renegotiate_abbreviated, 0, SSL *ssl)
REFUSE(int, SSL_key_update, 0, SSL *ssl, int kind)

#if OPENSSL_VERSION_PREREQ(3, 5)
REFUSE(int, SSL_set_quic_tls_cbs, 0, SSL *ssl, const OSSL_DISPATCH *callbacks, void *argument)
#endif

/* If we ignored these, the name that the program wants to hide would be sent in clear text. */
#if OPENSSL_VERSION_MAJOR >= 4
REFUSE(int, SSL_set1_ech_config_list, 0, SSL *ssl, const uint8_t *list, size_t size)
REFUSE(int, SSL_set1_echstore, 0, SSL *ssl, OSSL_ECHSTORE *store)
REFUSE(int, SSL_ech_set1_server_names, 0, SSL *ssl, const char *inner, const char *outer,
       int no_outer)

HOOK int SSL_CTX_set1_echstore(SSL_CTX *context, OSSL_ECHSTORE *store)
{
	complain_unsupported("SSL_CTX_set1_echstore");
	connection_fail(NULL, ERR_R_UNSUPPORTED);
	return 0;
}
#endif
