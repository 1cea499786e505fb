/* CA certificates that are found by the hash of their subject. */
#ifndef PKI_BUNDLE_H
#define PKI_BUNDLE_H

#include "decorator/pki/pem.h"

struct anchor {
	uint32_t hash;
	size_t size;
	uint8_t *der; /* with any trust settings after it */
};

/* Begins as all zeros, and needs bundle_clear() even after a failure. */
struct bundle {
	struct anchor *item;
	size_t count, capacity;
};

/* Decodes the whole file, so any damage in it is a failure. */
MUST_CHECK bool bundle_decode(struct bundle *bundle, const struct file *file, struct error *error);

/*
 * Reads only the subjects, if the file is plain PEM certificates. For a system's bundle this is
 * many times faster, because no public key is decoded.
 */
MUST_CHECK bool bundle_skim(struct bundle *bundle, const struct file *file, struct error *error);

/* Adds the certificates with this hash to a message, as put_certificate() would. */
void bundle_put(const struct bundle *bundle, uint32_t hash, struct message *message);

void bundle_clear(struct bundle *bundle);

#endif
