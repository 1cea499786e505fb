#include "preload/openssl/verify.h"

#include "preload/openssl/session.h"
#include "preload/openssl/store.h"

#include <string.h>

static void verifier_free(X509_STORE_CTX *verifier)
{
	REAL(X509_STORE_CTX_free)(verifier);
}

DEFINE_AUTO(X509_STORE_CTX, verifier_free)

static const SSL_CIPHER *find_cipher(const SSL *ssl, const char *name)
{
	const STACK_OF(SSL_CIPHER) *allowed = REAL(SSL_get_ciphers)(ssl);

	for (int i = 0; i < STACK_SIZE(allowed); i++) {
		const SSL_CIPHER *cipher = STACK_ITEM(allowed, i);
		const char *standard_name = REAL(SSL_CIPHER_standard_name)(cipher);

		if (standard_name && strcmp(standard_name, name) == 0)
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

static bool leads_to(chain_t *chain, chain_t *anchors)
{
	AUTO(X509_STORE_CTX) trial = verifier_new(NULL, chain, anchors);

	return trial && REAL(X509_verify_cert)(trial) > 0;
}

/*
 * In place of the system's CAs, we trust the last certificate sent to which the leaf really leads,
 * or else the leaf. So a callback that pins an issuer is not fooled by one that was only appended.
 */
static chain_t *stand_in_anchors(chain_t *chain)
{
	for (int i = STACK_SIZE(chain) - 1; i >= 0; i--) {
		AUTO(chain_t) anchors = (chain_t *)REAL(OPENSSL_sk_new_null)();
		X509 *candidate = STACK_ITEM(chain, i);

		if (!anchors || !REAL(X509_add_cert)(anchors, candidate, X509_ADD_FLAG_UP_REF))
			return NULL;
		if (i == 0 || leads_to(chain, anchors))
			return TAKE(anchors);
	}
	return NULL;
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

/* Leaves the verifier's findings where the program looks for them. */
static bool record_findings(struct connection *connection, X509_STORE_CTX *verifier)
{
	int result = REAL(X509_STORE_CTX_get_error)(verifier);
	X509_VERIFY_PARAM *used = REAL(X509_STORE_CTX_get0_param)(verifier);
	X509_VERIFY_PARAM *given = REAL(SSL_get0_param)(connection->ssl);

	if (!session_attach(connection, result == X509_V_OK))
		return false;
	REAL(SSL_set_verify_result)(connection->ssl, result);
	REAL(X509_VERIFY_PARAM_move_peername)(given, used);
	connection->verified_chain = REAL(X509_STORE_CTX_get1_chain)(verifier);
	return true;
}

static tlssep_status_t verify(struct connection *connection)
{
	SSL *ssl = connection->ssl;
	const struct context_notes *notes = notes_of(REAL(SSL_get_SSL_CTX)(ssl));
	X509_STORE *store = store_of(ssl);
	AUTO(chain_t) anchors = NULL;
	int verdict;

	if (store_is_system(store)) {
		anchors = stand_in_anchors(connection->chain);
		if (!anchors)
			return TLSSEP_STATUS_LIMIT;
	}
	AUTO(X509_STORE_CTX) verifier = verifier_new(store, connection->chain, anchors);
	if (!notes || !verifier || !configure(verifier, ssl))
		return TLSSEP_STATUS_LIMIT;

	if (notes->verify)
		verdict = notes->verify(verifier, notes->verify_argument);
	else
		verdict = REAL(X509_verify_cert)(verifier);
	if (!record_findings(connection, verifier))
		return TLSSEP_STATUS_LIMIT;

	/* Under SSL_VERIFY_NONE a failure is only recorded, for the program to look at. */
	if (verdict > 0 || REAL(SSL_get_verify_mode)(ssl) == SSL_VERIFY_NONE)
		return TLSSEP_STATUS_OK;
	int error = REAL(X509_STORE_CTX_get_error)(verifier);
	if (error == X509_V_OK || error == X509_V_ERR_UNSPECIFIED)
		return tunnel_reject_server(&connection->tunnel, "its callback refused");
	return tunnel_reject_server(&connection->tunnel,
	                            REAL(X509_verify_cert_error_string)(error));
}

/* The staple stays in the decorator, so the program's callback decides as if none had come. */
static bool accepts_no_staple(SSL *ssl)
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
	struct tunnel *tunnel = &connection->tunnel;

	connection->cipher = find_cipher(connection->ssl, tunnel->suite);
	if (!connection->cipher)
		return tunnel_reject_suite(tunnel);
	connection->chain = parse_chain(tunnel->chain, tunnel->chain_size);
	if (!connection->chain)
		return tunnel_reject_server(tunnel, "it cannot parse the certificates");

	REAL(ERR_set_mark)();
	tlssep_status_t status = verify(connection);
	if (status == TLSSEP_STATUS_OK && !accepts_no_staple(connection->ssl))
		status = tunnel_reject_server(tunnel,
		                              "it demands an OCSP staple, and is shown none");
	REAL(ERR_pop_to_mark)();
	return status;
}
