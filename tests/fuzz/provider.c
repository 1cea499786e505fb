/* The provider's decoders: a key file, read in each of the ways that programs use. */
#include "fuzz.h"

#include "provider/identity.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/provider.h>
#include <openssl/store.h>
#include <openssl/ui.h>
#include <string.h>

DEFINE_AUTO(OSSL_STORE_INFO, OSSL_STORE_INFO_free)

static OSSL_LIB_CTX *with_provider;
static EVP_PKEY *any_key;
static bool saw_reference;

/* These two replace provider/identity.c, so that no decorator starts. */
const struct standin_host identity_host = { .close = free };

bool identity_open(const struct core *core, const struct reference *reference, struct standin *ret)
{
	require(memchr(reference->profile, 0, sizeof reference->profile));
	require(memchr(reference->identity, 0, sizeof reference->identity));
	require(EVP_PKEY_up_ref(any_key));
	*ret = (struct standin){ &core->host, any_key, malloc(1) };
	saw_reference = true;
	return true;
}

void fuzz_prepare(void)
{
	any_key = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
	with_provider = OSSL_LIB_CTX_new();
	require(any_key && with_provider);
	require(OSSL_PROVIDER_add_builtin(with_provider, "tlssep", OSSL_provider_init));
	require(OSSL_PROVIDER_load(with_provider, "default"));
	require(OSSL_PROVIDER_load(with_provider, "tlssep"));
}

static int no_password(char *ret, int capacity, int verify, void *argument)
{
	(void)verify;
	(void)argument;
	memset(ret, 0, (size_t)capacity);
	return -1;
}

static EVP_PKEY *read_pem(OSSL_LIB_CTX *library, struct message input)
{
	BIO *bio = BIO_new_mem_buf(input.data, (int)input.size);
	EVP_PKEY *key = PEM_read_bio_PrivateKey_ex(bio, NULL, no_password, NULL, library, NULL);

	BIO_free(bio);
	return key;
}

/* Gives the first key. Each object takes at least one byte, which bounds the search. */
static EVP_PKEY *read_store(struct message input)
{
	BIO *bio = BIO_new_mem_buf(input.data, (int)input.size);
	OSSL_STORE_CTX *store = OSSL_STORE_attach(bio, "file", with_provider, NULL, UI_null(), NULL,
	                                          NULL, NULL, NULL);
	EVP_PKEY *key = NULL;

	require(store);
	for (size_t i = 0; i < MIN(input.size, 64u) && !key && !OSSL_STORE_eof(store); i++) {
		AUTO(OSSL_STORE_INFO) object = OSSL_STORE_load(store);

		if (object && OSSL_STORE_INFO_get_type(object) == OSSL_STORE_INFO_PKEY)
			key = OSSL_STORE_INFO_get1_PKEY(object);
	}
	OSSL_STORE_close(store);
	BIO_free(bio);
	return key;
}

static bool is_stand_in(const EVP_PKEY *key)
{
	const OSSL_PROVIDER *provider = key ? EVP_PKEY_get0_provider(key) : NULL;

	return provider && strcmp(OSSL_PROVIDER_get0_name(provider), "tlssep") == 0;
}

bool fuzz_one(struct message input)
{
	if (input.size == 0)
		return false;
	saw_reference = false;
	AUTO(EVP_PKEY) read = read_pem(with_provider, input);
	require(is_stand_in(read) == saw_reference);

	/* A file that names no reference must load as it does without the provider. */
	if (!memmem(input.data, input.size, REFERENCE_LABEL, strlen(REFERENCE_LABEL)) &&
	    !saw_reference) {
		AUTO(EVP_PKEY) usual = read_pem(NULL, input);

		require((usual == NULL) == (read == NULL));
	}

	AUTO(EVP_PKEY) stored = read_store(input);
	ERR_clear_error();
	return is_stand_in(read) && is_stand_in(stored);
}
