/* SHA-256, to tell whether some content is still the same. */
#ifndef PKI_DIGEST_H
#define PKI_DIGEST_H

#include "channel/error.h"

struct digest {
	uint8_t bytes[32];
};

struct digest_text {
	char text[2 * sizeof(struct digest) + 1];
};

/* Replaces *digest, which begins as all zeros, with a digest of itself and these bytes. */
MUST_CHECK bool digest_add(struct digest *digest, const void *data, size_t size,
                           struct error *error);

bool digests_equal(const struct digest *a, const struct digest *b);

/* The plain SHA-256 of a string, in lower-case hex. Empty if memory has run out. */
struct digest_text digest_in_hex(const char *text);
struct digest_text digest_bytes_in_hex(const void *data, size_t size);

#endif
