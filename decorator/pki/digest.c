#include "decorator/pki/digest.h"

#include <openssl/sha.h>
#include <string.h>

bool digest_add(struct digest *digest, const void *data, size_t size, struct error *error)
{
	struct digest both[2] = { *digest };

	if (!SHA256(data, size, both[1].bytes) ||
	    !SHA256((const uint8_t *)both, sizeof both, digest->bytes))
		return fail_memory(error);
	return true;
}

bool digests_equal(const struct digest *a, const struct digest *b)
{
	return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

struct digest_text digest_bytes_in_hex(const void *data, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	struct digest digest;
	struct digest_text hex = { "" };

	if (!SHA256(data, size, digest.bytes))
		return hex;
	for (size_t i = 0; i < sizeof digest.bytes; i++) {
		hex.text[2 * i] = digits[digest.bytes[i] >> 4];
		hex.text[2 * i + 1] = digits[digest.bytes[i] & 0xf];
	}
	return hex;
}

struct digest_text digest_in_hex(const char *text)
{
	return digest_bytes_in_hex(text, strlen(text));
}
