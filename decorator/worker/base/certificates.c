#include "decorator/worker/base/certificates.h"

#include <string.h>

certificates *get_certificates(struct message *message)
{
	AUTO(certificates) stack = sk_X509_new_null();

	while (stack && !message_done(message)) {
		struct message der = get_bytes(message);
		const uint8_t *at = der.data;
		X509 *certificate = der.bad ? NULL : d2i_X509_AUX(NULL, &at, (long)der.size);

		if (!certificate || !sk_X509_push(stack, certificate)) {
			X509_free(certificate);
			return NULL;
		}
	}
	return TAKE(stack);
}

struct pin pin_of(const X509 *certificate)
{
	uint8_t *der = NULL, hash[SHA256_DIGEST_LENGTH];
	int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &der);
	struct pin pin = { "" };

	if (size > 0 && SHA256(der, (size_t)size, hash))
		EVP_EncodeBlock((uint8_t *)stpcpy(pin.text, PIN_PREFIX), hash, sizeof hash);
	OPENSSL_free(der);
	return pin;
}
