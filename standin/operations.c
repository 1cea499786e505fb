#include "standin/operations.h"

#include <openssl/core_names.h>
#include <openssl/rsa.h>

#define ONLY_HANDSHAKES "the keeper signs only TLS handshakes"
#define NO_DECRYPTION "the keeper never decrypts: use ECDHE suites, and not RSA key transport"

struct operation {
	const struct standin *key; /* OpenSSL holds the key for as long as the operation */
	const char *digest;
	bool pss;
};

static void *operation_new(void *provider, const char *properties)
{
	(void)provider;
	(void)properties;
	return calloc(1, sizeof(struct operation));
}

static void *operation_dup(const struct operation *operation)
{
	struct operation *copy = malloc(sizeof *copy);

	if (copy)
		*copy = *operation;
	return copy;
}

/* The keeper would refuse these too, but OpenSSL does not give us a whole message to show it. */
static int refuse(const struct standin *key, const char *cause)
{
	if (key)
		key->host->refuse(key, cause);
	return 0;
}

/* TLS always makes the salt as long as the digest, and so does the keeper. */
static int set_params(struct operation *operation, const OSSL_PARAM *params)
{
	const OSSL_PARAM *padding = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_PAD_MODE);
	int mode;

	if (!padding)
		return 1;
	if (!OSSL_PARAM_get_int(padding, &mode))
		return 0;
	operation->pss = mode == RSA_PKCS1_PSS_PADDING;
	return 1;
}

static const OSSL_PARAM *settable_params(void *operation, void *provider)
{
	static const OSSL_PARAM settable[] = {
		OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_PAD_MODE, NULL, 0),
		OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, NULL, 0),
		OSSL_PARAM_END,
	};

	(void)operation;
	(void)provider;
	return settable;
}

/* OpenSSL asks for the algorithm's identifier before it signs a request, a certificate or a CRL. */
static int get_params(const struct operation *operation, OSSL_PARAM *params)
{
	if (OSSL_PARAM_locate(params, OSSL_SIGNATURE_PARAM_ALGORITHM_ID))
		return refuse(operation->key, ONLY_HANDSHAKES);
	return 1;
}

static const OSSL_PARAM *gettable_params(void *operation, void *provider)
{
	static const OSSL_PARAM none[] = { OSSL_PARAM_END };

	(void)operation;
	(void)provider;
	return none;
}

/* With no key, OpenSSL is starting the same operation again. */
static int begin_message(struct operation *operation, const char *digest,
                         const struct standin_key *key, const OSSL_PARAM *params)
{
	if (key)
		*operation = (struct operation){ .key = standin_of(key) };
	if (!operation->key)
		return 0;
	if (digest && *digest) {
		const EVP_MD *known = EVP_get_digestbyname(digest);

		if (!known)
			return refuse(operation->key, "the keeper does not sign with that digest");
		operation->digest = OBJ_nid2sn(EVP_MD_get_type(known));
	}
	return set_params(operation, params);
}

static int sign_message(const struct operation *operation, uint8_t *ret, size_t *ret_size,
                        size_t capacity, const uint8_t *message, size_t size)
{
	const struct standin *key = operation->key;
	struct standin_request request = {
		.digest = operation->digest,
		.pss = operation->pss,
		.message = MESSAGE(message, size),
	};

	if (!ret) {
		*ret_size = (size_t)EVP_PKEY_get_size(key->public);
		return 1;
	}
	*ret_size = capacity;
	return key->host->sign(key, &request, ret, ret_size);
}

static int refuse_part(const struct operation *operation, const uint8_t *part, size_t size)
{
	(void)part;
	(void)size;
	return refuse(operation->key, ONLY_HANDSHAKES);
}

static int refuse_parts(const struct operation *operation, const uint8_t *ret,
                        const size_t *ret_size, size_t capacity)
{
	(void)ret;
	(void)ret_size;
	(void)capacity;
	return refuse(operation->key, ONLY_HANDSHAKES);
}

static int refuse_hash(void *operation, const struct standin_key *key, const OSSL_PARAM *params)
{
	(void)operation;
	(void)params;
	return refuse(standin_of(key), ONLY_HANDSHAKES);
}

static int refuse_decryption(void *operation, const struct standin_key *key,
                             const OSSL_PARAM *params)
{
	(void)operation;
	(void)params;
	return refuse(standin_of(key), NO_DECRYPTION);
}

/* OpenSSL demands the second half of an operation, even if its first half always fails. */
static int never_reached(void)
{
	return 0;
}

static void *cipher_new(void *provider)
{
	return operation_new(provider, NULL);
}

static const OSSL_DISPATCH signature_functions[] = {
	DISPATCH(OSSL_FUNC_SIGNATURE_NEWCTX, operation_new),
	DISPATCH(OSSL_FUNC_SIGNATURE_DUPCTX, operation_dup),
	DISPATCH(OSSL_FUNC_SIGNATURE_FREECTX, free),
	DISPATCH(OSSL_FUNC_SIGNATURE_SET_CTX_PARAMS, set_params),
	DISPATCH(OSSL_FUNC_SIGNATURE_SETTABLE_CTX_PARAMS, settable_params),
	DISPATCH(OSSL_FUNC_SIGNATURE_GET_CTX_PARAMS, get_params),
	DISPATCH(OSSL_FUNC_SIGNATURE_GETTABLE_CTX_PARAMS, gettable_params),
	DISPATCH(OSSL_FUNC_SIGNATURE_DIGEST_SIGN_INIT, begin_message),
	DISPATCH(OSSL_FUNC_SIGNATURE_DIGEST_SIGN, sign_message),
	DISPATCH(OSSL_FUNC_SIGNATURE_DIGEST_SIGN_UPDATE, refuse_part),
	DISPATCH(OSSL_FUNC_SIGNATURE_DIGEST_SIGN_FINAL, refuse_parts),
	DISPATCH(OSSL_FUNC_SIGNATURE_SIGN_INIT, refuse_hash),
	DISPATCH(OSSL_FUNC_SIGNATURE_SIGN, never_reached),
	{ 0, NULL },
};

static const OSSL_DISPATCH cipher_functions[] = {
	DISPATCH(OSSL_FUNC_ASYM_CIPHER_NEWCTX, cipher_new),
	DISPATCH(OSSL_FUNC_ASYM_CIPHER_FREECTX, free),
	DISPATCH(OSSL_FUNC_ASYM_CIPHER_DECRYPT_INIT, refuse_decryption),
	DISPATCH(OSSL_FUNC_ASYM_CIPHER_DECRYPT, never_reached),
	{ 0, NULL },
};

const OSSL_ALGORITHM *standin_algorithms(int operation)
{
	static const OSSL_ALGORITHM signatures[] = {
		{ STANDIN_NAME, STANDIN_PROPERTY, signature_functions, NULL },
		{ NULL, NULL, NULL, NULL },
	};
	static const OSSL_ALGORITHM ciphers[] = {
		{ STANDIN_NAME, STANDIN_PROPERTY, cipher_functions, NULL },
		{ NULL, NULL, NULL, NULL },
	};

	switch (operation) {
	case OSSL_OP_KEYMGMT:
		return standin_keys;
	case OSSL_OP_SIGNATURE:
		return signatures;
	case OSSL_OP_ASYM_CIPHER:
		return ciphers;
	default:
		return NULL;
	}
}
