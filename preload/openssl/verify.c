/* The checks that libssl would have made for the program, on top of the policy's. */
#include "preload/openssl/adapter.h"

#include <string.h>

typedef STACK_OF(X509) chain_t;
DEFINE_AUTO(chain_t, chain_free)

static void verifier_free(X509_STORE_CTX *verifier)
{
	REAL(X509_STORE_CTX_free)(verifier);
}

DEFINE_AUTO(X509_STORE_CTX, verifier_free)

X509_STORE *store_of(SSL *ssl)
{
	const SSL_CTX *context = REAL(SSL_get_SSL_CTX)(ssl);
	X509_STORE *store = NULL;

#ifdef SSL_CTRL_GET_VERIFY_CERT_STORE
	REAL(SSL_ctrl)(ssl, SSL_CTRL_GET_VERIFY_CERT_STORE, 0, &store);
#endif
	return store ?: REAL(SSL_CTX_get_cert_store)(context);
}

static const SSL_CIPHER *find_cipher(const SSL *ssl, const char *name)
{
	const STACK_OF(SSL_CIPHER) *allowed = REAL(SSL_get_ciphers)(ssl);

	for (int i = 0; i < STACK_SIZE(allowed); i++) {
		const SSL_CIPHER *cipher = STACK_ITEM(allowed, i);

		if (strcmp(REAL(SSL_CIPHER_standard_name)(cipher) ?: "", name) == 0)
			return cipher;
	}
	return NULL;
}

static chain_t *parse_chain(const uint8_t *der, size_t size)
{
	AUTO(chain_t) chain = (chain_t *)REAL(OPENSSL_sk_new_null)();

	for (const uint8_t *end = der + size; chain && der < end;) {
		X509 *certificate = REAL(d2i_X509)(NULL, &der, end - der);

		if (!certificate || !REAL(OPENSSL_sk_push)((OPENSSL_STACK *)chain, certificate)) {
			REAL(X509_free)(certificate);
			return NULL;
		}
	}
	return TAKE(chain);
}

/* Verifies chain against store, or against anchors if there are any. */
static X509_STORE_CTX *verifier_new(X509_STORE *store, chain_t *chain, chain_t *anchors)
{
	AUTO(X509_STORE_CTX) verifier = REAL(X509_STORE_CTX_new)();
	X509 *leaf = STACK_ITEM(chain, 0);

	if (!verifier || !REAL(X509_STORE_CTX_init)(verifier, store, leaf, chain))
		return NULL;
	if (anchors) {
		REAL(X509_STORE_CTX_set0_trusted_stack)(verifier, anchors);
		REAL(X509_STORE_CTX_set_flags)(verifier, X509_V_FLAG_PARTIAL_CHAIN);
	}
	return TAKE(verifier);
}

/*
 * What stands in for the system's CAs: the last certificate sent to which the leaf really leads.
 * So a callback that pins an issuer is not fooled by one that was merely appended.
 */
static chain_t *stand_in_anchors(chain_t *chain)
{
	for (int i = STACK_SIZE(chain) - 1;; i--) {
		AUTO(chain_t) anchors = (chain_t *)REAL(OPENSSL_sk_new_null)();
		X509 *candidate = STACK_ITEM(chain, i);

		if (!anchors || !REAL(X509_add_cert)(anchors, candidate, X509_ADD_FLAG_UP_REF))
			return NULL;
		AUTO(X509_STORE_CTX) trial = i > 0 ? verifier_new(NULL, chain, anchors) : NULL;
		if (i == 0 || (trial && REAL(X509_verify_cert)(trial) > 0))
			return TAKE(anchors);
	}
}

/* Gives the verifier the connection's own parameters and callback. */
static bool configure(X509_STORE_CTX *verifier, SSL *ssl)
{
	X509_VERIFY_PARAM *parameters = REAL(X509_STORE_CTX_get0_param)(verifier);
	const X509_VERIFY_PARAM *given = REAL(SSL_get0_param)(ssl);
	SSL_verify_cb callback = REAL(SSL_get_verify_callback)(ssl);
	int level = REAL(SSL_get_security_level)(ssl);
	int index = REAL(SSL_get_ex_data_X509_STORE_CTX_idx)();
	SSL_DANE *dane = REAL(SSL_get0_dane)(ssl);

	REAL(X509_VERIFY_PARAM_set_auth_level)(parameters, level);
	REAL(X509_STORE_CTX_set0_dane)(verifier, dane);
	if (callback)
		REAL(X509_STORE_CTX_set_verify_cb)(verifier, callback);
	return REAL(X509_STORE_CTX_set_ex_data)(verifier, index, ssl) &&
	       REAL(X509_STORE_CTX_set_default)(verifier, "ssl_server") &&
	       REAL(X509_VERIFY_PARAM_set1)(parameters, given);
}

/*
 * Programs rely on having a session after a handshake. Ours has no ID and no key. It is made from
 * libssl's format for saved sessions, since no call sets a session's verdict.
 */
static bool set_empty_session(const struct connection *connection, bool verified)
{
	uint16_t suite = REAL(SSL_CIPHER_get_protocol_id)(connection->cipher);
	/* clang-format off */
	const uint8_t der[] = {
		0x30, 20,
		2, 1, 1,                                   /* format */
		2, 2, 3, connection->tunnel.tls13 ? 4 : 3, /* version */
		4, 2, (uint8_t)(suite >> 8), (uint8_t)suite,
		4, 0,                                      /* ID */
		4, 0,                                      /* key */
		0xa5, 3, 2, 1, verified ? X509_V_OK : X509_V_ERR_UNSPECIFIED,
	};
	/* clang-format on */
	SSL_SESSION *session = REAL(d2i_SSL_SESSION)(NULL, &(const uint8_t *){ der }, sizeof der);
	bool set = session && REAL(SSL_set_session)(connection->ssl, session);

	REAL(SSL_SESSION_free)(session);
	return set;
}

/* Under SSL_VERIFY_NONE a failure is only recorded, for the program to look at. */
static tlssep_status_t verify(struct connection *connection)
{
	SSL *ssl = connection->ssl;
	const struct context_notes *notes = notes_of(REAL(SSL_get_SSL_CTX)(ssl));
	X509_STORE *store = store_of(ssl);
	AUTO(chain_t) anchors = NULL;

	if (store_is_system(store) && !(anchors = stand_in_anchors(connection->chain)))
		return TLSSEP_STATUS_LIMIT;
	AUTO(X509_STORE_CTX) verifier = verifier_new(store, connection->chain, anchors);
	if (!notes || !verifier || !configure(verifier, ssl))
		return TLSSEP_STATUS_LIMIT;

	int verdict = notes->verify ? notes->verify(verifier, notes->verify_argument)
	                            : REAL(X509_verify_cert)(verifier);
	int result = REAL(X509_STORE_CTX_get_error)(verifier);
	if (!set_empty_session(connection, result == X509_V_OK))
		return TLSSEP_STATUS_LIMIT;
	REAL(SSL_set_verify_result)(ssl, result);
	connection->verified_chain = REAL(X509_STORE_CTX_get1_chain)(verifier);
	return verdict > 0 || REAL(SSL_get_verify_mode)(ssl) == SSL_VERIFY_NONE
	               ? TLSSEP_STATUS_OK
	               : TLSSEP_STATUS_UNTRUSTED;
}

/* The staple stays in the decorator, so the program's callback decides as if none had come. */
static bool content_without_staple(SSL *ssl)
{
	SSL_CTX *context = REAL(SSL_get_SSL_CTX)(ssl);
	int (*callback)(SSL *, void *) = NULL;
	void *argument = NULL;

	if (REAL(SSL_ctrl)(ssl, SSL_CTRL_GET_TLSEXT_STATUS_REQ_TYPE, 0, NULL) !=
	    TLSEXT_STATUSTYPE_ocsp)
		return true;
	REAL(SSL_CTX_ctrl)(context, SSL_CTRL_GET_TLSEXT_STATUS_REQ_CB, 0, &callback);
	REAL(SSL_CTX_ctrl)(context, SSL_CTRL_GET_TLSEXT_STATUS_REQ_CB_ARG, 0, &argument);
	return !callback || callback(ssl, argument) > 0;
}

tlssep_status_t connection_approve(void *owner)
{
	struct connection *connection = owner;
	const struct tunnel *tunnel = &connection->tunnel;

	if (!(connection->cipher = find_cipher(connection->ssl, tunnel->suite)))
		return tunnel_reject_suite(tunnel);
	if (!(connection->chain = parse_chain(tunnel->chain, tunnel->chain_size)))
		return TLSSEP_STATUS_PROTOCOL;

	REAL(ERR_set_mark)();
	tlssep_status_t status = verify(connection);
	if (status == TLSSEP_STATUS_OK && !content_without_staple(connection->ssl))
		status = TLSSEP_STATUS_UNTRUSTED;
	REAL(ERR_pop_to_mark)();
	return status;
}
