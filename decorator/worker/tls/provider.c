#include "decorator/worker/tls/provider.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/tls/failure.h"
#include "standin/operations.h"

#include <openssl/provider.h>
#include <string.h>

DEFINE_AUTO(EVP_PKEY_CTX, EVP_PKEY_CTX_free)

static OSSL_LIB_CTX *library;

struct handle {
	uint32_t number;
	bool in_device;
};

static bool sign(const struct standin *key, const struct standin_request *request, uint8_t *ret,
                 size_t *size)
{
	const struct handle *handle = key->handle;
	struct sign_question question = {
		.key = handle->number,
		.digest = request->digest,
		.pss = request->pss,
		.message = request->message,
	};
	struct sign_answer made;
	struct error error;

	AUTO(answer_t) answer = ask_sign(question, handle->in_device, &made, &error);
	if (!answer) {
		note_callback_failure(&error);
		return false;
	}
	if (made.signature.size > *size)
		return false;
	memcpy(ret, made.signature.data, made.signature.size);
	*size = made.signature.size;
	return true;
}

static void refuse(const struct standin *key, const char *cause)
{
	struct error error;

	(void)key;
	error_set(&error, TLSSEP_STATUS_DENIED, "%s", cause);
	note_callback_failure(&error);
}

static const OSSL_ALGORITHM *query(void *provider, int operation, int *ret_no_cache)
{
	(void)provider;
	*ret_no_cache = 0;
	return standin_algorithms(operation);
}

static int provider_init(const OSSL_CORE_HANDLE *core, const OSSL_DISPATCH *in,
                         const OSSL_DISPATCH **ret, void **ret_provider)
{
	static const OSSL_DISPATCH functions[] = {
		DISPATCH(OSSL_FUNC_PROVIDER_QUERY_OPERATION, query),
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
	if (!library || !OSSL_PROVIDER_add_builtin(library, "tlssep", provider_init))
		return false;
	return OSSL_PROVIDER_load(library, "tlssep") != NULL;
}

static EVP_PKEY *import(struct standin *standin)
{
	OSSL_PARAM params[] = {
		OSSL_PARAM_octet_string(STANDIN_NAME, standin, sizeof *standin),
		OSSL_PARAM_END,
	};
	const char *type = EVP_PKEY_get0_type_name(standin->public);
	EVP_PKEY *made = NULL;

	AUTO(EVP_PKEY_CTX) maker = EVP_PKEY_CTX_new_from_name(library, type, STANDIN_PROPERTY);
	if (maker && EVP_PKEY_fromdata_init(maker) == 1)
		EVP_PKEY_fromdata(maker, &made, EVP_PKEY_KEYPAIR, params);
	return made;
}

EVP_PKEY *provider_key(EVP_PKEY *public, const struct offered_identity *identity)
{
	static const struct standin_host host = { .sign = sign, .refuse = refuse, .close = free };

	if (!public)
		return NULL;
	if (!library && !load())
		return NULL;
	AUTO_FREE struct handle *handle = malloc(sizeof *handle);
	if (!handle || !EVP_PKEY_up_ref(public))
		return NULL;
	*handle = (struct handle){ identity->key, identity->in_device };

	struct standin standin = { &host, public, TAKE(handle) };
	EVP_PKEY *made = import(&standin);
	standin_done(&standin);
	return made;
}
