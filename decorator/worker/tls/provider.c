#include "decorator/worker/tls/provider.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/tls/failure.h"

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/provider.h>
#include <openssl/rsa.h>
#include <string.h>

#define SIGNATURE_NAME "TLSSEP-KEEPER"
#define PROPERTY "provider=tlssep"
#define FUNCTION(id, function) \
	{ \
		id, (void (*)(void))(function) \
	}

static OSSL_LIB_CTX *library;

struct key {
	EVP_PKEY *public;
	uint32_t number;
	bool in_device;
};

struct signing {
	uint32_t number;
	bool in_device;
	size_t size;
	const char *digest;
	bool pss;
};

static void *key_new(void *provider)
{
	(void)provider;
	return calloc(1, sizeof(struct key));
}

static void key_free(struct key *key)
{
	if (key)
		EVP_PKEY_free(key->public);
	free(key);
}

static int key_has(const struct key *key, int selection)
{
	(void)selection;
	return key && key->public;
}

static int key_import(struct key *key, int selection, const OSSL_PARAM *params)
{
	const OSSL_PARAM *param = OSSL_PARAM_locate_const(params, SIGNATURE_NAME);

	(void)selection;
	if (!param || param->data_size != sizeof *key)
		return 0;
	*key = *(const struct key *)param->data;
	return EVP_PKEY_up_ref(key->public);
}

/* How OpenSSL compares the key with its certificate. */
static int key_export(struct key *key, int selection, OSSL_CALLBACK *callback, void *argument)
{
	return EVP_PKEY_export(key->public, selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY, callback,
	                       argument);
}

static int key_get_params(struct key *key, OSSL_PARAM *params)
{
	return EVP_PKEY_get_params(key->public, params);
}

static const OSSL_PARAM *no_params(void)
{
	static const OSSL_PARAM none[] = { OSSL_PARAM_END };

	return none;
}

static const OSSL_PARAM *key_types(int selection)
{
	(void)selection;
	return no_params();
}

static const OSSL_PARAM *key_gettable(void *provider)
{
	(void)provider;
	return no_params();
}

static const char *key_operation(int operation)
{
	return operation == OSSL_OP_SIGNATURE ? SIGNATURE_NAME : NULL;
}

static const OSSL_DISPATCH key_functions[] = {
	FUNCTION(OSSL_FUNC_KEYMGMT_NEW, key_new),
	FUNCTION(OSSL_FUNC_KEYMGMT_FREE, key_free),
	FUNCTION(OSSL_FUNC_KEYMGMT_HAS, key_has),
	FUNCTION(OSSL_FUNC_KEYMGMT_IMPORT, key_import),
	FUNCTION(OSSL_FUNC_KEYMGMT_IMPORT_TYPES, key_types),
	FUNCTION(OSSL_FUNC_KEYMGMT_EXPORT, key_export),
	FUNCTION(OSSL_FUNC_KEYMGMT_EXPORT_TYPES, key_types),
	FUNCTION(OSSL_FUNC_KEYMGMT_GET_PARAMS, key_get_params),
	FUNCTION(OSSL_FUNC_KEYMGMT_GETTABLE_PARAMS, key_gettable),
	FUNCTION(OSSL_FUNC_KEYMGMT_QUERY_OPERATION_NAME, key_operation),
	{ 0, NULL },
};

static void *signing_new(void *provider, const char *properties)
{
	(void)provider, (void)properties;
	return calloc(1, sizeof(struct signing));
}

/* TLS always makes the salt as long as the digest, and so does the keeper. */
static int signing_set_params(struct signing *signing, const OSSL_PARAM *params)
{
	const OSSL_PARAM *padding = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_PAD_MODE);
	int mode;

	if (!padding)
		return 1;
	if (!OSSL_PARAM_get_int(padding, &mode))
		return 0;
	signing->pss = mode == RSA_PKCS1_PSS_PADDING;
	return 1;
}

static const OSSL_PARAM *signing_settable(void *signing, void *provider)
{
	static const OSSL_PARAM settable[] = {
		OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_PAD_MODE, NULL, 0),
		OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, NULL, 0),
		OSSL_PARAM_END,
	};

	(void)signing, (void)provider;
	return settable;
}

static int signing_init(struct signing *signing, const char *digest, const struct key *key,
                        const OSSL_PARAM *params)
{
	const EVP_MD *known = digest && *digest ? EVP_get_digestbyname(digest) : NULL;

	*signing = (struct signing){
		.number = key->number,
		.in_device = key->in_device,
		.size = (size_t)EVP_PKEY_get_size(key->public),
		.digest = known ? OBJ_nid2sn(EVP_MD_get_type(known)) : NULL,
	};
	return signing_set_params(signing, params);
}

static int signing_sign(struct signing *signing, uint8_t *ret, size_t *ret_size, size_t capacity,
                        const uint8_t *message, size_t size)
{
	*ret_size = signing->size;
	if (!ret)
		return 1;

	struct sign_question question = {
		.key = signing->number,
		.digest = signing->digest,
		.pss = signing->pss,
		.message = MESSAGE(message, size),
	};
	struct sign_answer made;
	struct error error;

	AUTO(answer_t) answer = ask_sign(question, signing->in_device, &made, &error);
	if (!answer) {
		note_callback_failure(&error);
		return 0;
	}
	struct message signature = made.signature;
	if (signature.size > capacity)
		return 0;
	memcpy(ret, signature.data, signature.size);
	*ret_size = signature.size;
	return 1;
}

static const OSSL_DISPATCH signing_functions[] = {
	FUNCTION(OSSL_FUNC_SIGNATURE_NEWCTX, signing_new),
	FUNCTION(OSSL_FUNC_SIGNATURE_FREECTX, free),
	FUNCTION(OSSL_FUNC_SIGNATURE_SET_CTX_PARAMS, signing_set_params),
	FUNCTION(OSSL_FUNC_SIGNATURE_SETTABLE_CTX_PARAMS, signing_settable),
	FUNCTION(OSSL_FUNC_SIGNATURE_DIGEST_SIGN_INIT, signing_init),
	FUNCTION(OSSL_FUNC_SIGNATURE_DIGEST_SIGN, signing_sign),
	{ 0, NULL },
};

static const OSSL_ALGORITHM *query(void *provider, int operation, int *ret_no_cache)
{
	static const OSSL_ALGORITHM keys[] = {
		{ "RSA:rsaEncryption", PROPERTY, key_functions, NULL },
		{ "RSA-PSS:RSASSA-PSS", PROPERTY, key_functions, NULL },
		{ "EC:id-ecPublicKey", PROPERTY, key_functions, NULL },
		{ "ED25519", PROPERTY, key_functions, NULL },
		{ "ED448", PROPERTY, key_functions, NULL },
		{ NULL, NULL, NULL, NULL },
	};
	static const OSSL_ALGORITHM signatures[] = {
		{ SIGNATURE_NAME, PROPERTY, signing_functions, NULL },
		{ NULL, NULL, NULL, NULL },
	};

	(void)provider;
	*ret_no_cache = 0;
	if (operation == OSSL_OP_KEYMGMT)
		return keys;
	return operation == OSSL_OP_SIGNATURE ? signatures : NULL;
}

static int provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in,
                         const OSSL_DISPATCH **ret, void **ret_provider)
{
	static const OSSL_DISPATCH functions[] = {
		FUNCTION(OSSL_FUNC_PROVIDER_QUERY_OPERATION, query),
		{ 0, NULL },
	};

	(void)in;
	*ret = functions;
	*ret_provider = (void *)core;
	return 1;
}

static bool load(void)
{
	library = OSSL_LIB_CTX_new();
	return library && OSSL_PROVIDER_add_builtin(library, "tlssep", provider_init) &&
	       OSSL_PROVIDER_load(library, "tlssep");
}

DEFINE_AUTO(EVP_PKEY_CTX, EVP_PKEY_CTX_free)

EVP_PKEY *provider_key(EVP_PKEY *public, const struct offered_identity *identity)
{
	struct key key = { public, identity->key, identity->in_device };
	OSSL_PARAM params[] = { OSSL_PARAM_octet_string(SIGNATURE_NAME, &key, sizeof key),
		                OSSL_PARAM_END };
	EVP_PKEY *made = NULL;

	if (!public || (!library && !load()))
		return NULL;
	AUTO(EVP_PKEY_CTX)
	maker = EVP_PKEY_CTX_new_from_name(library, EVP_PKEY_get0_type_name(public), PROPERTY);
	if (maker && EVP_PKEY_fromdata_init(maker) == 1)
		EVP_PKEY_fromdata(maker, &made, EVP_PKEY_KEYPAIR, params);
	return made;
}
