#include "decorator/pki/signature.h"

#include <openssl/provider.h>
#include <stdio.h>

DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

bool is_eddsa(const EVP_PKEY *key)
{
	return EVP_PKEY_is_a(key, "ED25519") || EVP_PKEY_is_a(key, "ED448");
}

static bool choose_pss(EVP_PKEY_CTX *settings)
{
	return EVP_PKEY_CTX_set_rsa_padding(settings, RSA_PKCS1_PSS_PADDING) == 1 &&
	       EVP_PKEY_CTX_set_rsa_pss_saltlen(settings, RSA_PSS_SALTLEN_DIGEST) == 1;
}

bool make_signature(OSSL_LIB_CTX *library, EVP_PKEY *key, const struct signing *signing,
                    struct signature *ret)
{
	AUTO(EVP_MD_CTX) signer = EVP_MD_CTX_new();
	EVP_PKEY_CTX *settings = NULL;
	char holder[128];

	/* Without this, OpenSSL may choose a provider that can see only the public half. */
	(void)snprintf(holder, sizeof holder, "?provider=%s",
	               OSSL_PROVIDER_get0_name(EVP_PKEY_get0_provider(key)));
	if (!signer || EVP_DigestSignInit_ex(signer, &settings, signing->digest, library, holder,
	                                     key, NULL) != 1)
		return false;
	if (signing->pss && !choose_pss(settings))
		return false;
	ret->size = sizeof ret->bytes;
	return EVP_DigestSign(signer, ret->bytes, &ret->size, signing->message.data,
	                      signing->message.size) == 1;
}
