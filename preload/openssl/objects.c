/* Contexts and connections: their lives, and the settings that we cannot read back. */
#include "preload/openssl/objects.h"

typedef int security_callback(const SSL *, const SSL_CTX *, int, int, int, void *, void *);

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int notes_index, connection_index;
static security_callback *_Atomic usual_security;

void chain_free(chain_t *chain)
{
	OPENSSL_sk_freefunc release = (OPENSSL_sk_freefunc)REAL(X509_free);

	REAL(OPENSSL_sk_pop_free)((OPENSSL_STACK *)chain, release);
}

static void connection_reset(struct connection *connection)
{
	tunnel_done(&connection->tunnel);
	tunnel_init(&connection->tunnel);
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

	if (notes)
		return notes;
	notes = calloc(1, sizeof *notes);
	if (!notes || !REAL(SSL_CTX_set_ex_data)(context, notes_index, notes)) {
		free(notes);
		return NULL;
	}
	return notes;
}

struct connection *find_connection(const SSL *ssl)
{
	pthread_once(&once, make_indexes);
	return ssl ? REAL(SSL_get_ex_data)(ssl, connection_index) : NULL;
}

struct connection *connection_of(const SSL *ssl)
{
	struct connection *connection = find_connection(ssl);

	if (connection || !ssl)
		return connection;
	connection = calloc(1, sizeof *connection);
	if (!connection || !REAL(SSL_set_ex_data)((SSL *)ssl, connection_index, connection)) {
		free(connection);
		return NULL;
	}
	connection->ssl = (SSL *)ssl;
	connection_reset(connection);
	return connection;
}

/*
 * A program could still reach libssl without passing our hooks, for example through dlvsym(). Every
 * handshake begins by asking whether its version is secure enough, so we say that none is.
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

/* This asks about versions too, but sends nothing. */
HOOK STACK_OF(SSL_CIPHER) * SSL_get1_supported_ciphers(SSL *ssl)
{
	if (!is_barred(ssl))
		return REAL(SSL_get1_supported_ciphers)(ssl);
	REAL(SSL_set_security_callback)(ssl, usual_security);
	STACK_OF(SSL_CIPHER) *ciphers = REAL(SSL_get1_supported_ciphers)(ssl);
	REAL(SSL_set_security_callback)(ssl, bar_handshakes);
	return ciphers;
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

/* Each of the next three calls makes a used object ready for a new handshake. */
static void forget_handshake(const SSL *ssl)
{
	struct connection *connection = find_connection(ssl);

	if (connection)
		connection_reset(connection);
}

HOOK int SSL_clear(SSL *ssl)
{
	forget_handshake(ssl);
	return REAL(SSL_clear)(ssl);
}

HOOK void SSL_set_connect_state(SSL *ssl)
{
	forget_handshake(ssl);
	REAL(SSL_set_connect_state)(ssl);
}

HOOK void SSL_set_accept_state(SSL *ssl)
{
	forget_handshake(ssl);
	REAL(SSL_set_accept_state)(ssl);
}

/* Once a handshake has begun, libssl shares the object and does not copy it. */
HOOK SSL *SSL_dup(SSL *ssl)
{
	const struct connection *connection = find_connection(ssl);

	if (!connection || connection->tunnel.stage == STAGE_NEW)
		return REAL(SSL_dup)(ssl);
	return REAL(SSL_up_ref)(ssl) ? ssl : NULL;
}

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

	if (!notes || !read_alpn(wire, size, &notes->alpn))
		return 1;
	return REAL(SSL_CTX_set_alpn_protos)(context, wire, size);
}

HOOK int SSL_set_alpn_protos(SSL *ssl, const unsigned char *wire, unsigned int size)
{
	struct connection *connection = connection_of(ssl);

	if (!connection || !read_alpn(wire, size, &connection->alpn))
		return 1;
	connection->has_alpn = true;
	return REAL(SSL_set_alpn_protos)(ssl, wire, size);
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
