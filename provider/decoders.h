/*
 * Turns a key reference into a key, in the two steps that OSSL_STORE needs: from PEM to DER, and
 * from DER to the key. Any other input is left to OpenSSL's own decoders, with no error.
 */
#ifndef PROVIDER_DECODERS_H
#define PROVIDER_DECODERS_H

#include <openssl/core.h>

/* For OSSL_OP_DECODER. The provider's context must be a struct core. */
extern const OSSL_ALGORITHM decoders[];

#endif
