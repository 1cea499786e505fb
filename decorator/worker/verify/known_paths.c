#include "decorator/worker/verify/known_paths.h"

#include "decorator/worker/base/cache.h"

#define KNOWN_SECONDS 7200 /* as long as a session lasts */

/* A decoded certificate takes about this much, and four times the size of its DER. */
#define CERTIFICATE_COST ((size_t)4096)

DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

/* The times are in seconds since 1970, since the dates of certificates go by that clock. */
struct known_path {
	certificates *chain;
	int64_t verified, expires;
};

static void known_path_free(void *value)
{
	struct known_path *known = value;

	certificates_free(known->chain);
	free(known);
}

DEFINE_CACHE(known_paths, MEGABYTES(4), known_path_free);

/* This covers the trust settings that an anchor may have, too. */
static bool hash_certificate(EVP_MD_CTX *hash, const X509 *certificate)
{
	uint8_t *der = NULL;
	int size = i2d_X509_AUX(certificate, &der);
	bool hashed = size > 0 && EVP_DigestUpdate(hash, &size, sizeof size) &&
	              EVP_DigestUpdate(hash, der, (size_t)size);

	OPENSSL_free(der);
	return hashed;
}

/* Whether a search could look at this anchor. A program may bring hundreds of others. */
static bool bears_on(const struct trial *trial, const X509 *anchor)
{
	const X509_NAME *name = X509_get_subject_name(anchor);

	if (X509_NAME_cmp(name, X509_get_subject_name(trial->leaf)) == 0)
		return true;
	for (int i = 0; i < sk_X509_num(trial->sent); i++)
		if (X509_NAME_cmp(name, X509_get_issuer_name(sk_X509_value(trial->sent, i))) == 0)
			return true;
	return false;
}

bool known_path_key(const struct trial *trial, const certificates *anchors, bool strict,
                    struct digest *ret, struct error *error)
{
	const X509_VERIFY_PARAM *settings = X509_STORE_CTX_get0_param(trial->presented);
	const int facts[] = { (int)trial->verification->role, strict,
		              X509_VERIFY_PARAM_get_auth_level(settings),
		              (int)X509_VERIFY_PARAM_get_flags(settings),
		              sk_X509_num(trial->sent) };
	AUTO(EVP_MD_CTX) hash = EVP_MD_CTX_new();

	if (!hash || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL) ||
	    !EVP_DigestUpdate(hash, facts, sizeof facts))
		return fail_memory(error);
	for (int i = 0; i < sk_X509_num(trial->sent); i++)
		if (!hash_certificate(hash, sk_X509_value(trial->sent, i)))
			return fail_memory(error);
	for (int i = 0; i < sk_X509_num(anchors); i++) {
		const X509 *anchor = sk_X509_value(anchors, i);

		if (bears_on(trial, anchor) && !hash_certificate(hash, anchor))
			return fail_memory(error);
	}
	if (!EVP_DigestFinal_ex(hash, ret->bytes, NULL))
		return fail_memory(error);
	return true;
}

certificates *known_path_get(struct digest *key)
{
	const struct known_path *known = cache_get(&known_paths, KEY_OF(*key));
	int64_t now = time(NULL);

	if (!known || now < known->verified || now >= known->expires)
		return NULL;
	return X509_chain_up_ref(known->chain);
}

bool known_path_put(struct digest *key, certificates *chain, struct error *error)
{
	AUTO_FREE struct known_path *known = malloc(sizeof *known);
	size_t cost = 0;

	if (!known)
		return fail_memory(error);
	known->verified = time(NULL);
	known->expires = MIN(known->verified + KNOWN_SECONDS, chain_expires(chain));
	known->chain = X509_chain_up_ref(chain);
	if (!known->chain)
		return fail_memory(error);
	for (int i = 0; i < sk_X509_num(chain); i++)
		cost += CERTIFICATE_COST + 4 * (size_t)i2d_X509(sk_X509_value(chain, i), NULL);
	return cache_put(&known_paths, KEY_OF(*key), TAKE(known), cost, NEVER, error);
}

int64_t chain_expires(const certificates *chain)
{
	int64_t first = NEVER;

	for (int i = 0; i < sk_X509_num(chain); i++)
		first = MIN(first, certificate_time(X509_get0_notAfter(sk_X509_value(chain, i))));
	return first;
}
