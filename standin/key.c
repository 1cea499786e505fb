#include "standin/key.h"

#include <stdatomic.h>

DEFINE_AUTO(EVP_PKEY_CTX, EVP_PKEY_CTX_free)
DEFINE_AUTO(OSSL_PARAM, OSSL_PARAM_free)

/* Another thread may still be signing with a replaced version, so each lasts as long as its key. */
struct version {
	struct standin standin;
	struct version *replaced;
};

struct standin_key {
	atomic_uint references;
	struct version *_Atomic current;

	/* OpenSSL compares a key with another provider's by importing that one into these. */
	const char *type;
	EVP_PKEY *foreign;
};

const struct standin *standin_of(const struct standin_key *key)
{
	if (!key)
		return NULL;
	const struct version *current = key->current;
	return current ? &current->standin : NULL;
}

void standin_done(struct standin *standin)
{
	EVP_PKEY_free(TAKE(standin->public));
	if (standin->handle)
		standin->host->close(TAKE(standin->handle));
}

static bool adopt(struct standin_key *key, struct standin *standin)
{
	struct version *version = malloc(sizeof *version);

	if (!version)
		return false;
	version->standin = *standin;
	*standin = (struct standin){ .host = standin->host };
	version->replaced = atomic_exchange(&key->current, version);
	return true;
}

static struct standin_key *key_new(const char *type)
{
	struct standin_key *key = calloc(1, sizeof *key);

	if (!key)
		return NULL;
	key->references = 1;
	key->type = type;
	return key;
}

static void key_free(struct standin_key *key)
{
	if (!key || atomic_fetch_sub(&key->references, 1) > 1)
		return;
	struct version *next = key->current;
	while (next) {
		AUTO_FREE struct version *version = next;

		next = version->replaced;
		standin_done(&version->standin);
	}
	EVP_PKEY_free(key->foreign);
	free(key);
}

static struct standin_key *key_dup(struct standin_key *key, int selection)
{
	(void)selection;
	key->references++;
	return key;
}

static struct standin_key *key_load(struct standin *standin, size_t size)
{
	if (size != sizeof *standin)
		return NULL;
	struct standin_key *key = key_new(NULL);
	if (key && adopt(key, standin))
		return key;
	key_free(key);
	return NULL;
}

static int key_import(struct standin_key *key, int selection, const OSSL_PARAM *params)
{
	const OSSL_PARAM *own = OSSL_PARAM_locate_const(params, STANDIN_NAME);

	if (own)
		return own->data_size == sizeof(struct standin) && adopt(key, own->data);

	AUTO(EVP_PKEY_CTX) maker = EVP_PKEY_CTX_new_from_name(NULL, key->type, "provider!=tlssep");
	if (!maker || EVP_PKEY_fromdata_init(maker) != 1)
		return 0;
	return EVP_PKEY_fromdata(maker, &key->foreign, selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY,
	                         (OSSL_PARAM *)params) == 1;
}

struct recipient {
	OSSL_CALLBACK *callback;
	void *argument;
};

/*
 * A process can have two hosts, and OpenSSL then tries to sign with the wrong one, on a copy of the
 * public half. The mark makes that host's import fail, so OpenSSL comes back to the key's own.
 */
static int pass_marked(const OSSL_PARAM *params, void *argument)
{
	static const OSSL_PARAM mark[] = { OSSL_PARAM_octet_string(STANDIN_NAME, "", 0),
		                           OSSL_PARAM_END };
	const struct recipient *recipient = argument;

	AUTO(OSSL_PARAM) marked = OSSL_PARAM_merge(params, mark);
	return marked && recipient->callback(marked, recipient->argument);
}

static int key_export(const struct standin_key *key, int selection, OSSL_CALLBACK *callback,
                      void *argument)
{
	const struct standin *standin = standin_of(key);

	if (!standin)
		return 0;
	return EVP_PKEY_export(standin->public, selection & ~OSSL_KEYMGMT_SELECT_PRIVATE_KEY,
	                       pass_marked, &(struct recipient){ callback, argument });
}

static int key_has(const struct standin_key *key, int selection)
{
	(void)selection;
	return standin_of(key) != NULL;
}

static int key_validate(const struct standin_key *key, int selection, int thoroughness)
{
	(void)thoroughness;
	return key_has(key, selection);
}

static int key_get_params(const struct standin_key *key, OSSL_PARAM *params)
{
	const struct standin *standin = standin_of(key);

	return standin && EVP_PKEY_get_params(standin->public, params);
}

static EVP_PKEY *public_half(const struct standin_key *key)
{
	const struct standin *standin = standin_of(key);

	return standin ? standin->public : key->foreign;
}

/* Makes the key stand for the one of its identity that has this public half, if there is one. */
static bool follow(struct standin_key *key, EVP_PKEY *public)
{
	const struct standin *current = standin_of(key);
	struct standin found = { .host = current->host };

	if (found.host->reopen)
		found.handle = found.host->reopen(current, public);
	if (found.handle && EVP_PKEY_up_ref(public))
		found.public = public;
	bool followed = found.public && adopt(key, &found);
	standin_done(&found);
	return followed;
}

/*
 * This is how a program checks that its key belongs to its certificate, and OpenSSL gives the
 * certificate's key first. Around a renewal, a program can have another certificate than the
 * keeper's current one. This is the only place where we learn which, so the key follows it here.
 */
static int key_match(const struct standin_key *other, struct standin_key *key, int selection)
{
	EVP_PKEY *ours = public_half(key), *theirs = public_half(other);

	if (!(selection & OSSL_KEYMGMT_SELECT_KEYPAIR)) {
		/* Most types have no parameters, and then nothing was imported. */
		if (!ours || !theirs)
			return 1;
		return EVP_PKEY_parameters_eq(ours, theirs) == 1;
	}
	if (!ours || !theirs)
		return 0;
	if (EVP_PKEY_eq(ours, theirs) == 1)
		return 1;
	if (!other->foreign || !standin_of(key))
		return 0;
	return follow(key, theirs);
}

static const OSSL_PARAM no_params[] = { OSSL_PARAM_END };

static const OSSL_PARAM *key_types(int selection)
{
	(void)selection;
	return no_params;
}

static const OSSL_PARAM *key_gettable(void *host)
{
	(void)host;
	return no_params;
}

static const char *key_operation(int operation)
{
	if (operation == OSSL_OP_SIGNATURE || operation == OSSL_OP_ASYM_CIPHER)
		return STANDIN_NAME;
	return NULL;
}

/* The types differ only in that a new key must know which it is. */
#define DEFINE_TYPE(name, type) \
	static void *name##_new(void *provider) \
	{ \
		(void)provider; \
		return key_new(type); \
	} \
	static const OSSL_DISPATCH name##_functions[] = { \
		DISPATCH(OSSL_FUNC_KEYMGMT_NEW, name##_new), \
		DISPATCH(OSSL_FUNC_KEYMGMT_FREE, key_free), \
		DISPATCH(OSSL_FUNC_KEYMGMT_DUP, key_dup), \
		DISPATCH(OSSL_FUNC_KEYMGMT_LOAD, key_load), \
		DISPATCH(OSSL_FUNC_KEYMGMT_HAS, key_has), \
		DISPATCH(OSSL_FUNC_KEYMGMT_VALIDATE, key_validate), \
		DISPATCH(OSSL_FUNC_KEYMGMT_MATCH, key_match), \
		DISPATCH(OSSL_FUNC_KEYMGMT_IMPORT, key_import), \
		DISPATCH(OSSL_FUNC_KEYMGMT_IMPORT_TYPES, key_types), \
		DISPATCH(OSSL_FUNC_KEYMGMT_EXPORT, key_export), \
		DISPATCH(OSSL_FUNC_KEYMGMT_EXPORT_TYPES, key_types), \
		DISPATCH(OSSL_FUNC_KEYMGMT_GET_PARAMS, key_get_params), \
		DISPATCH(OSSL_FUNC_KEYMGMT_GETTABLE_PARAMS, key_gettable), \
		DISPATCH(OSSL_FUNC_KEYMGMT_QUERY_OPERATION_NAME, key_operation), \
		{ 0, NULL }, \
	}

DEFINE_TYPE(rsa, "RSA");
DEFINE_TYPE(pss, "RSA-PSS");
DEFINE_TYPE(ec, "EC");
DEFINE_TYPE(ed25519, "ED25519");
DEFINE_TYPE(ed448, "ED448");
DEFINE_TYPE(unused, STANDIN_NAME);

const OSSL_ALGORITHM standin_keys[] = {
	{ "RSA:rsaEncryption", STANDIN_PROPERTY, rsa_functions, NULL },
	{ "RSA-PSS:RSASSA-PSS", STANDIN_PROPERTY, pss_functions, NULL },
	{ "EC:id-ecPublicKey", STANDIN_PROPERTY, ec_functions, NULL },
	{ "ED25519", STANDIN_PROPERTY, ed25519_functions, NULL },
	{ "ED448", STANDIN_PROPERTY, ed448_functions, NULL },
	{ STANDIN_NAME, STANDIN_PROPERTY, unused_functions, NULL },
	{ NULL, NULL, NULL, NULL },
};

const OSSL_ALGORITHM standin_unused_type[] = {
	{ STANDIN_NAME, STANDIN_PROPERTY, unused_functions, NULL },
	{ NULL, NULL, NULL, NULL },
};
