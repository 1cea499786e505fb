/* Contexts and connections: their lives, their settings and the facts that a program asks for. */
#include "preload/openssl/adapter.h"

#include <string.h>

typedef int security_callback(const SSL *, const SSL_CTX *, int, int, int, void *, void *);

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int notes_index, connection_index;
static security_callback *_Atomic usual_security;

static void connection_reset(struct connection *connection)
{
	tunnel_done(&connection->tunnel);
	tunnel_init(&connection->tunnel, &openssl_adapter, connection);
	chain_free(TAKE(connection->chain));
	chain_free(TAKE(connection->verified_chain));
	connection->cipher = NULL;
	connection->error = SSL_ERROR_SYSCALL;
	connection->waiting = false;
}

static void free_attached(void *parent, void *attached, CRYPTO_EX_DATA *all, int index, long kind,
                          void *unused)
{
	(void)parent, (void)all, (void)index, (void)unused;
	if (attached && kind == CRYPTO_EX_INDEX_SSL)
		connection_reset(attached);
	free(attached);
}

static int copy_nothing(CRYPTO_EX_DATA *to, const CRYPTO_EX_DATA *from, void **attached, int index,
                        long kind, void *unused)
{
	(void)to, (void)from, (void)index, (void)kind, (void)unused;
	*attached = NULL;
	return 1;
}

static int new_index(int kind)
{
	return REAL(CRYPTO_get_ex_new_index)(kind, kind, NULL, NULL, copy_nothing, free_attached);
}

static void make_indexes(void)
{
	notes_index = new_index(CRYPTO_EX_INDEX_SSL_CTX);
	connection_index = new_index(CRYPTO_EX_INDEX_SSL);
}

struct context_notes *notes_of(SSL_CTX *context)
{
	pthread_once(&once, make_indexes);
	struct context_notes *notes = REAL(SSL_CTX_get_ex_data)(context, notes_index);

	if (!notes && (notes = calloc(1, sizeof *notes)) &&
	    !REAL(SSL_CTX_set_ex_data)(context, notes_index, notes))
		free(TAKE(notes));
	return notes;
}

static struct connection *find_connection(const SSL *ssl)
{
	pthread_once(&once, make_indexes);
	return ssl ? REAL(SSL_get_ex_data)(ssl, connection_index) : NULL;
}

struct connection *connection_of(const SSL *ssl)
{
	struct connection *connection = find_connection(ssl);

	if (connection || !ssl || !(connection = calloc(1, sizeof *connection)))
		return connection;
	connection->ssl = (SSL *)ssl;
	connection_reset(connection);
	if (!REAL(SSL_set_ex_data)(connection->ssl, connection_index, connection))
		free(TAKE(connection));
	return connection;
}

/* An empty one stands in before the first call. */
static const struct connection *facts_of(const SSL *ssl)
{
	static const struct connection none;

	return find_connection(ssl) ?: &none;
}

/*
 * Some ways into libssl pass none of our hooks, such as an SSL BIO or a function found by dlsym().
 * Every handshake begins by asking whether its version is secure enough, so we say that none is.
 */
static int bar_handshakes(const SSL *ssl, const SSL_CTX *context, int question, int bits, int nid,
                          void *other, void *argument)
{
	if (question != SSL_SECOP_VERSION)
		return usual_security(ssl, context, question, bits, nid, other, argument);
	complain_unsupported("a handshake inside libssl");
	return 0;
}

bool is_barred(const SSL *ssl)
{
	return REAL(SSL_get_security_callback)(ssl) == bar_handshakes;
}

HOOK SSL_CTX *SSL_CTX_new_ex(OSSL_LIB_CTX *library, const char *query, const SSL_METHOD *method)
{
	if (method && !same_library(method, REAL(SSL_CTX_new_ex))) {
		complain_unsupported("a second copy of libssl");
		return NULL;
	}
	SSL_CTX *context = REAL(SSL_CTX_new_ex)(library, query, method);

	/* The notes are made now, while only one thread has the context. */
	if (!context || !notes_of(context)) {
		REAL(SSL_CTX_free)(context);
		return NULL;
	}
	usual_security = REAL(SSL_CTX_get_security_callback)(context);
	REAL(SSL_CTX_set_security_callback)(context, bar_handshakes);
	return context;
}

HOOK SSL_CTX *SSL_CTX_new(const SSL_METHOD *method)
{
	return SSL_CTX_new_ex(NULL, NULL, method);
}

HOOK int SSL_clear(SSL *ssl)
{
	struct connection *connection = find_connection(ssl);

	if (connection)
		connection_reset(connection);
	return REAL(SSL_clear)(ssl);
}

/* This too makes a used object ready for a new handshake. */
HOOK void SSL_set_connect_state(SSL *ssl)
{
	struct connection *connection = find_connection(ssl);

	if (connection)
		connection_reset(connection);
	REAL(SSL_set_connect_state)(ssl);
}

/* Settings that libssl offers no way to read back */

static bool read_alpn(const uint8_t *wire, size_t size, struct alpn *ret)
{
	struct alpn alpn = { "" };

	for (size_t at = 0; wire && at < size; at += 1U + wire[at])
		if (wire[at] >= size - at || !alpn_add(&alpn, wire + at + 1, wire[at]))
			return false;
	*ret = alpn;
	return true;
}

/* These two return 0 for success. */
HOOK int SSL_CTX_set_alpn_protos(SSL_CTX *context, const unsigned char *wire, unsigned int size)
{
	struct context_notes *notes = notes_of(context);

	return !notes || !read_alpn(wire, size, &notes->alpn);
}

HOOK int SSL_set_alpn_protos(SSL *ssl, const unsigned char *wire, unsigned int size)
{
	struct connection *connection = connection_of(ssl);

	if (!connection || !read_alpn(wire, size, &connection->alpn))
		return 1;
	connection->has_alpn = true;
	return 0;
}

HOOK void SSL_CTX_set_cert_verify_callback(SSL_CTX *context,
                                           int (*verify)(X509_STORE_CTX *, void *), void *argument)
{
	struct context_notes *notes = notes_of(context);

	if (notes) {
		notes->verify = verify;
		notes->verify_argument = argument;
	}
}

/* Facts */

HOOK int SSL_is_init_finished(const SSL *ssl)
{
	return facts_of(ssl)->tunnel.stage == STAGE_OPEN;
}

/* libssl asks this too. If it believed the handshake over, it would send records in the clear. */
HOOK int SSL_in_init(const SSL *ssl)
{
	if (facts_of(ssl)->tunnel.stage == STAGE_OPEN &&
	    !same_library(__builtin_return_address(0), REAL(SSL_in_init)))
		return 0;
	return REAL(SSL_in_init)(ssl);
}

HOOK OSSL_HANDSHAKE_STATE SSL_get_state(const SSL *ssl)
{
	return facts_of(ssl)->tunnel.stage == STAGE_OPEN ? TLS_ST_OK : REAL(SSL_get_state)(ssl);
}

HOOK int SSL_version(const SSL *ssl)
{
	const struct connection *facts = facts_of(ssl);

	if (!facts->cipher)
		return REAL(SSL_version)(ssl);
	return facts->tunnel.tls13 ? TLS1_3_VERSION : TLS1_2_VERSION;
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

HOOK STACK_OF(X509) * SSL_get_peer_cert_chain(const SSL *ssl)
{
	return facts_of(ssl)->chain;
}

HOOK STACK_OF(X509) * SSL_get0_verified_chain(const SSL *ssl)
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
