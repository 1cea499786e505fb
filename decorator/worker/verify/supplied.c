#include "decorator/worker/verify/supplied.h"

#include "decorator/pki/pem.h"
#include "decorator/policy/vote.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/verify/crl_index.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static const char *const names[SUPPLY_COUNT] = {
	[SUPPLY_CA] = "the program's ca",
	[SUPPLY_CRL] = "the program's crl",
	[SUPPLY_CERTIFICATE] = "the program's certificate",
	[SUPPLY_KEY] = "the program's key",
};

struct files {
	struct file part[SUPPLY_COUNT];
};

static void files_wipe(struct files *files)
{
	for (size_t i = 0; i < SUPPLY_COUNT; i++)
		file_wipe(&files->part[i]);
}

void supplied_release(struct supplied *supplied)
{
	if (!supplied || --supplied->references > 0)
		return;
	certificates_free(supplied->anchors);
	crl_index_release(supplied->crls);
	EVP_PKEY_free(supplied->key);
	certificates_free(supplied->chain);
	free(supplied);
}

static void release_cached(void *supplied)
{
	supplied_release(supplied);
}

DEFINE_CACHE(supplied_cache, MEGABYTES(32), release_cached);

bool supplied_trust(const struct supplied *supplied)
{
	return supplied && (supplied->anchors || supplied->pins.size > 0);
}

static bool copy_parts(const struct supplies *supplies, struct files *ret, struct error *error)
{
	const uint8_t *untrusted = supplies->untrusted;

	for (size_t i = 0; i < SUPPLY_COUNT; i++) {
		size_t size = supplies->sizes[i];

		ret->part[i] = (struct file){ names[i], calloc(1, size + 1), size };
		if (!ret->part[i].data)
			return fail_memory(error);
		memcpy(ret->part[i].data, untrusted, size);
		untrusted += size;
	}
	madvise(supplies->untrusted, RING_SIZE, MADV_REMOVE);
	return true;
}

/* Each part is hashed on its own, so that no bytes can pass from one part to the next. */
static bool hash_parts(const struct files *files, const char *pins,
                       uint8_t ret[static SHA256_DIGEST_LENGTH])
{
	uint8_t hashes[SUPPLY_COUNT + 1][SHA256_DIGEST_LENGTH] = { { 0 } };

	for (size_t i = 0; i < SUPPLY_COUNT; i++)
		if (!SHA256((const uint8_t *)files->part[i].data, files->part[i].size, hashes[i]))
			return false;
	if (pins && !SHA256((const uint8_t *)pins, strlen(pins), hashes[SUPPLY_COUNT]))
		return false;
	return SHA256((const uint8_t *)hashes, sizeof hashes, ret) != NULL;
}

static bool decode_pins(const char *untrusted, struct supplied *supplied, struct error *error)
{
	struct message pins = MESSAGE(supplied->pin_bytes, sizeof supplied->pin_bytes);
	const char *at = untrusted;

	while (at) {
		char pin[PIN_LENGTH + 2];
		int size = (int)strcspn(at, ";");

		(void)snprintf(pin, sizeof pin, "%.*s", size, at);
		if (!is_pin(pin))
			return fail(error, TLSSEP_STATUS_INVALID,
			            "pins takes one or more of %s, joined by \";\"", PIN_FORM);
		put_string(&pins, pin);
		if (at[size] == '\0')
			break;
		at += size + 1;
	}
	supplied->pins = MESSAGE(pins.data, pins.at);
	return true;
}

static bool decode_identity(const struct file *part, struct supplied *ret, struct error *error)
{
	if (!part[SUPPLY_CERTIFICATE].size && !part[SUPPLY_KEY].size)
		return true;
	if (!part[SUPPLY_CERTIFICATE].size || !part[SUPPLY_KEY].size)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "an identity needs both certificate and key");
	ret->key = decode_key(&part[SUPPLY_KEY], error);
	if (!ret->key)
		return false;
	ret->chain = decode_chain(&part[SUPPLY_CERTIFICATE], ret->key, "given", error);
	return ret->chain != NULL;
}

static bool decode(const struct file *part, const char *pins, struct supplied *ret,
                   struct error *error)
{
	if (part[SUPPLY_CA].size > 0) {
		ret->anchors = decode_certificates(&part[SUPPLY_CA], error);
		if (!ret->anchors)
			return fail(error, TLSSEP_STATUS_INVALID, "%s", error->text);
	}
	if (part[SUPPLY_CRL].size > 0) {
		ret->crls = crl_index_decode(&part[SUPPLY_CRL], error);
		if (!ret->crls)
			return fail(error, TLSSEP_STATUS_INVALID, "%s", error->text);
	}
	return decode_pins(pins, ret, error) && decode_identity(part, ret, error);
}

/* A program brings the same to each connection, and a bundle of CAs is slow to decode. */
bool supplied_read(const struct supplies *supplies, struct supplied **ret, struct error *error)
{
	__attribute__((cleanup(files_wipe))) struct files files = { 0 };
	uint8_t hash[SHA256_DIGEST_LENGTH];
	size_t size = 0;

	for (size_t i = 0; i < SUPPLY_COUNT; i++)
		size += supplies->sizes[i];
	if (size == 0 && !supplies->pins)
		return true;
	if (!copy_parts(supplies, &files, error))
		return false;
	if (!hash_parts(&files, supplies->pins, hash))
		return fail_memory(error);

	struct supplied *supplied = cache_get(&supplied_cache, KEY_OF(hash));
	if (supplied) {
		supplied->references++;
		*ret = supplied;
		return true;
	}
	supplied = calloc(1, sizeof *supplied);
	if (!supplied)
		return fail_memory(error);
	supplied->references = 1;
	memcpy(supplied->hash, hash, sizeof hash);
	*ret = supplied;
	if (!decode(files.part, supplies->pins, supplied, error))
		return false;
	supplied->references++;
	return cache_put(&supplied_cache, KEY_OF(hash), supplied, sizeof *supplied + 4 * size,
	                 NEVER, error);
}
