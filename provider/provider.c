/* tlssep.so: the OpenSSL provider that lets a program's key file hold a reference and no key. */
#include "paths.h"
#include "provider/decoders.h"
#include "provider/identity.h"
#include "standin/operations.h"

#include <openssl/core_names.h>

/*
 * OpenSSL makes a new RSA or EC key with the first provider that manages that type. If we came
 * first, every such key would fail. So we then offer no type but the one that our decoder is named
 * after, and the decoder says what is wrong.
 */
static const OSSL_ALGORITHM *query(const struct core *core, int operation, int *ret_no_cache)
{
	*ret_no_cache = 0;
	if (operation == OSSL_OP_DECODER)
		return decoders;
	if (operation == OSSL_OP_KEYMGMT && !core->follows_ordinary_keys)
		return standin_unused_type;
	return standin_algorithms(operation);
}

static const OSSL_PARAM *gettable_params(void *core)
{
	static const OSSL_PARAM gettable[] = {
		OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_NAME, NULL, 0),
		OSSL_PARAM_utf8_ptr(OSSL_PROV_PARAM_VERSION, NULL, 0),
		OSSL_PARAM_int(OSSL_PROV_PARAM_STATUS, NULL),
		OSSL_PARAM_END,
	};

	(void)core;
	return gettable;
}

/* What "openssl list -providers" shows. */
static int get_params(const struct core *core, OSSL_PARAM *params)
{
	OSSL_PARAM *name = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_NAME);
	OSSL_PARAM *version = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_VERSION);
	OSSL_PARAM *status = OSSL_PARAM_locate(params, OSSL_PROV_PARAM_STATUS);

	if (name && !OSSL_PARAM_set_utf8_ptr(name, "libtlssep key references"))
		return 0;
	if (version && !OSSL_PARAM_set_utf8_ptr(version, TLSSEP_VERSION))
		return 0;
	if (status && !OSSL_PARAM_set_int(status, core->follows_ordinary_keys))
		return 0;
	return 1;
}

static const OSSL_ITEM *get_reasons(void *core)
{
	(void)core;
	return core_reasons;
}

__attribute__((visibility("default"))) int OSSL_provider_init(const OSSL_CORE_HANDLE *handle,
                                                              const OSSL_DISPATCH *in,
                                                              const OSSL_DISPATCH **out,
                                                              void **provctx)
{
	static const OSSL_DISPATCH functions[] = {
		DISPATCH(OSSL_FUNC_PROVIDER_TEARDOWN, free),
		DISPATCH(OSSL_FUNC_PROVIDER_QUERY_OPERATION, query),
		DISPATCH(OSSL_FUNC_PROVIDER_GETTABLE_PARAMS, gettable_params),
		DISPATCH(OSSL_FUNC_PROVIDER_GET_PARAMS, get_params),
		DISPATCH(OSSL_FUNC_PROVIDER_GET_REASON_STRINGS, get_reasons),
		{ 0, NULL },
	};
	struct core *core = malloc(sizeof *core);

	if (!core)
		return 0;
	*core = (struct core){ .host = identity_host, .handle = handle, .functions = in };
	core->follows_ordinary_keys = core_has_ordinary_keys(core);
	*out = functions;
	*provctx = core;
	return 1;
}
