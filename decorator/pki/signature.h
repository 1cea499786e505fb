/* One signature, by a key of any type. */
#ifndef PKI_SIGNATURE_H
#define PKI_SIGNATURE_H

#include "decorator/pki/x509.h"

#include <openssl/rsa.h>

struct signing {
	const char *digest; /* NULL for EdDSA, which hashes for itself */
	bool pss;
	struct message message;
};

struct signature {
	uint8_t bytes[OPENSSL_RSA_MAX_MODULUS_BITS / 8];
	size_t size;
};

bool is_eddsa(const EVP_PKEY *key);

/* library is the key's own, or NULL for the default one. A failure is on OpenSSL's queue. */
MUST_CHECK bool make_signature(OSSL_LIB_CTX *library, EVP_PKEY *key, const struct signing *signing,
                               struct signature *ret);

#endif
