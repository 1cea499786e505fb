#include "preload/openssl/start.h"

#include "preload/openssl/session.h"
#include "preload/openssl/store.h"
#include "preload/openssl/verify.h"

#include <openssl/pem.h>
#include <string.h>

static void bio_free(BIO *bio)
{
	REAL(BIO_free)(bio);
}

DEFINE_AUTO(BIO, bio_free)

/* Turns the result of a call on a BIO into that of a system call. */
static ssize_t bio_result(BIO *bio, int result)
{
	if (result > 0)
		return result;
	if (REAL(BIO_test_flags)(bio, BIO_FLAGS_SHOULD_RETRY)) {
		if (errno != EINTR)
			errno = EAGAIN;
		return -1;
	}
	if (result == 0)
		return 0;
	if (errno == 0 || errno == EAGAIN || errno == EINTR)
		errno = EIO;
	return -1;
}

static ssize_t pull(void *owner, void *data, size_t size)
{
	BIO *bio = REAL(SSL_get_rbio)(((struct connection *)owner)->ssl);

	errno = 0;
	return bio_result(bio, REAL(BIO_read)(bio, data, (int)size));
}

static ssize_t push(void *owner, const void *data, size_t size)
{
	BIO *bio = REAL(SSL_get_wbio)(((struct connection *)owner)->ssl);
	size_t written = 0;

	/* Unlike BIO_write(), this lets an empty write through to the transport. */
	errno = 0;
	if (!REAL(BIO_write_ex)(bio, data, size, &written))
		return bio_result(bio, -1);
	REAL(BIO_ctrl)(bio, BIO_CTRL_FLUSH, 0, NULL);
	return (ssize_t)written;
}

static const struct transport bio_transport = { pull, push };

/* libssl would leave this to its first write, but we need the server's address before that. */
int connection_dial(struct connection *connection)
{
	BIO *transport = REAL(SSL_get_wbio)(connection->ssl);
	BIO *dialer = transport ? REAL(BIO_find_type)(transport, BIO_TYPE_CONNECT) : NULL;

	if (!dialer || REAL(BIO_ctrl)(dialer, BIO_C_DO_STATE_MACHINE, 0, NULL) > 0)
		return SSL_ERROR_NONE;
	if (REAL(BIO_test_flags)(dialer, BIO_FLAGS_SHOULD_RETRY))
		return SSL_ERROR_WANT_CONNECT;
	return SSL_ERROR_SYSCALL;
}

static bool allows_tls12(SSL *ssl)
{
	return REAL(SSL_ctrl)(ssl, SSL_CTRL_GET_MIN_PROTO_VERSION, 0, NULL) <= TLS1_2_VERSION &&
	       !(REAL(SSL_get_options)(ssl) & SSL_OP_NO_TLSv1_2);
}

static const char *unsupported_feature(SSL *ssl)
{
	long newest = REAL(SSL_ctrl)(ssl, SSL_CTRL_GET_MAX_PROTO_VERSION, 0, NULL);

	if (REAL(SSL_is_server)(ssl))
		return "the server's side of TLS";
	if (REAL(SSL_is_dtls)(ssl))
		return "DTLS";
	if (REAL(SSL_version)(ssl) >> 8 != SSL3_VERSION_MAJOR)
		return "QUIC";
	if (REAL(SSL_version)(ssl) < TLS1_2_VERSION || (newest != 0 && newest < TLS1_2_VERSION))
		return "TLS older than 1.2";
	if (!REAL(SSL_get_rbio)(ssl) || !REAL(SSL_get_wbio)(ssl))
		return "a connection with no transport";
	if (!is_barred(ssl))
		return "a security callback";
#ifndef OPENSSL_NO_CT
	if (REAL(SSL_ct_is_enabled)(ssl))
		return "Certificate Transparency";
#endif
	return NULL;
}

static bool is_curl(const BIO *bio)
{
	return bio && strcmp(REAL(BIO_method_name)(bio), "OpenSSL CF BIO") == 0;
}

/* libcurl loads its CAs only when its BIO is first read, and we need them before the hello. */
static void prompt_curl(BIO *bio)
{
	char nothing;
	size_t size;

	if (is_curl(bio))
		REAL(BIO_read_ex)(bio, &nothing, 0, &size);
}

/*
 * If the last use of its BIO had to wait, libcurl takes any failure for "try again". An empty write
 * that succeeds makes it forget that.
 */
void connection_announce_failure(struct connection *connection)
{
	if (is_curl(REAL(SSL_get_wbio)(connection->ssl)))
		push(connection, "", 0);
}

/* For a certificate that has no chain, libssl sends the issuers that it finds among the CAs. */
static chain_t *find_issuers(SSL *ssl, X509 *leaf)
{
	X509_STORE *store = REAL(SSL_CTX_get_cert_store)(REAL(SSL_get_SSL_CTX)(ssl));
	chain_t *found = NULL;

	if (REAL(SSL_ctrl)(ssl, SSL_CTRL_MODE, 0, NULL) & SSL_MODE_NO_AUTO_CHAIN)
		return NULL;
	X509_STORE_CTX *builder = REAL(X509_STORE_CTX_new)();

	/* Whether the chain verifies is for the server to say. */
	REAL(ERR_set_mark)();
	if (builder && REAL(X509_STORE_CTX_init)(builder, store, leaf, NULL)) {
		(void)REAL(X509_verify_cert)(builder);
		found = REAL(X509_STORE_CTX_get1_chain)(builder);
	}
	REAL(ERR_pop_to_mark)();
	REAL(X509_STORE_CTX_free)(builder);
	if (found)
		REAL(X509_free)(REAL(OPENSSL_sk_shift)((OPENSSL_STACK *)found)); /* the leaf */
	return found;
}

static bool export_identity(SSL *ssl, BIO *certificates, BIO *key)
{
	SSL_CTX *context = REAL(SSL_get_SSL_CTX)(ssl);
	X509 *leaf = REAL(SSL_get_certificate)(ssl);
	EVP_PKEY *private_key = REAL(SSL_get_privatekey)(ssl);
	chain_t *chain = NULL;

	if (!leaf || !private_key)
		return true;
	REAL(SSL_ctrl)(ssl, SSL_CTRL_GET_CHAIN_CERTS, 0, &chain);
	if (!chain)
		REAL(SSL_CTX_ctrl)(context, SSL_CTRL_GET_EXTRA_CHAIN_CERTS, 1, &chain);
	AUTO(chain_t) issuers = chain ? NULL : find_issuers(ssl, leaf);
	if (issuers)
		chain = issuers;

	bool written = REAL(PEM_write_bio_X509)(certificates, leaf);
	for (int i = 0; written && i < STACK_SIZE(chain); i++)
		written = REAL(PEM_write_bio_X509)(certificates, STACK_ITEM(chain, i));
	return written &&
	       REAL(PEM_write_bio_PrivateKey)(key, private_key, NULL, NULL, 0, NULL, NULL);
}

static BIO *new_buffer(void)
{
	const BIO_METHOD *wiped_memory = REAL(BIO_s_secmem)();

	return REAL(BIO_new)(wiped_memory);
}

static tlssep_bytes_t contents(BIO *buffer)
{
	char *data = NULL;
	long size = REAL(BIO_ctrl)(buffer, BIO_CTRL_INFO, 0, &data);

	return size > 0 ? (tlssep_bytes_t){ data, (size_t)size } : (tlssep_bytes_t){ 0 };
}

static void refuse(struct connection *connection, const char *unsupported)
{
	SSL *ssl = connection->ssl;
	struct tunnel_request request = {
		.transport = REAL(SSL_get_wbio)(ssl) ? &bio_transport : NULL,
		.owner = connection,
		.options.server_name = REAL(SSL_get_servername)(ssl, TLSEXT_NAMETYPE_host_name),
		.socket = REAL(SSL_get_wfd)(ssl),
	};

	tunnel_refuse(&connection->tunnel, &request, unsupported);
}

void connection_start(struct connection *connection)
{
	SSL *ssl = connection->ssl;
	const char *unsupported = unsupported_feature(ssl);

	if (unsupported) {
		refuse(connection, unsupported);
		return;
	}
	prompt_curl(REAL(SSL_get_rbio)(ssl));

	const struct context_notes *notes = notes_of(REAL(SSL_get_SSL_CTX)(ssl));
	AUTO(BIO) ca = new_buffer();
	AUTO(BIO) certificates = new_buffer();
	AUTO(BIO) key = new_buffer();
	if (!notes || !ca || !certificates || !key || !store_export(store_of(ssl), ca) ||
	    !export_identity(ssl, certificates, key)) {
		refuse(connection, "a key or CA that cannot be exported");
		return;
	}

	/* Asking for an address that is not set leaves an error behind. */
	X509_VERIFY_PARAM *parameters = REAL(SSL_get0_param)(ssl);
	REAL(ERR_set_mark)();
	char *address = REAL(X509_VERIFY_PARAM_get1_ip_asc)(parameters);
	REAL(ERR_pop_to_mark)();

	const char *host = REAL(X509_VERIFY_PARAM_get0_host)(parameters, 0);
	tlssep_options_t options = {
		.flags = allows_tls12(ssl) ? 0 : TLSSEP_TLS13,
		.expected_name = host ? host : address,
		.server_name = REAL(SSL_get_servername)(ssl, TLSEXT_NAMETYPE_host_name),
		.alpn = connection->has_alpn ? connection->alpn.text : notes->alpn.text,
		.ca = contents(ca),
		.certificate = contents(certificates),
		.key = contents(key),
	};
	struct tunnel_request request = {
		.transport = &bio_transport,
		.approve = connection_approve,
		.owner = connection,
		.options = options,
		.socket = REAL(SSL_get_wfd)(ssl),
		.token = session_token(ssl),
	};
	tunnel_start(&connection->tunnel, &request);
	REAL(CRYPTO_free)(address, NULL, 0);
}
