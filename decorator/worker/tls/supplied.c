/* The CAs, CRLs, pins and identity that a program brings. The keeper never sees them. */
#include "decorator/worker/worker.h"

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
	crls_free(supplied->crls);
	own_release(&supplied->own);
	free(supplied);
}

static void release_cached(void *supplied)
{
	supplied_release(supplied);
}

bool supplied_trust(const struct supplied *supplied)
{
	return supplied && (supplied->anchors || supplied->pins.size > 0);
}

/* Copies the parts out of the shared memory, and makes a key for the cache from their hashes. */
static bool copy_parts(const struct open_request *untrusted, struct slot *slot, struct files *ret,
                       struct message *key, struct error *error)
{
	struct message shared = MESSAGE(slot->out_data, TLSSEP_MAX_SUPPLIED);

	for (size_t i = 0; i < SUPPLY_COUNT; i++) {
		size_t size = untrusted->sizes[i];
		const uint8_t *bytes = message_claim(&shared, size);

		if (!bytes)
			die_lied_to("it supplies more than fits");
		ret->part[i] = (struct file){ names[i], calloc(1, size + 1), size };
		if (!ret->part[i].data || !SHA256(memcpy(ret->part[i].data, bytes, size), size,
		                                  message_claim(key, SHA256_DIGEST_LENGTH)))
			return fail_memory(error);
	}
	put_string(key, untrusted->pins);
	madvise(slot->out_data, RING_SIZE, MADV_REMOVE);
	return true;
}

static bool decode_pins(const char *untrusted, struct supplied *supplied, struct error *error)
{
	struct message pins = MESSAGE(supplied->pin_bytes, sizeof supplied->pin_bytes);

	for (const char *at = untrusted; at; at = *at ? at + 1 : NULL) {
		char pin[PIN_LENGTH + 2];
		int size = (int)strcspn(at, ";");

		(void)snprintf(pin, sizeof pin, "%.*s", size, at);
		if (!is_pin(pin))
			return fail(error, TLSSEP_STATUS_INVALID,
			            "pins takes one or more of %s, joined by \";\"", PIN_FORM);
		put_string(&pins, pin);
		at += size;
	}
	supplied->pins = MESSAGE(pins.data, pins.at);
	return true;
}

static bool decode_identity(const struct file *part, struct own *ret, struct error *error)
{
	if (!part[SUPPLY_CERTIFICATE].size && !part[SUPPLY_KEY].size)
		return true;
	if (!part[SUPPLY_CERTIFICATE].size || !part[SUPPLY_KEY].size)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "an identity needs both certificate and key");
	ret->key = decode_key(&part[SUPPLY_KEY], error);
	if (ret->key)
		ret->intermediates =
			decode_chain(&part[SUPPLY_CERTIFICATE], ret->key, "given", error);
	ret->leaf = sk_X509_shift(ret->intermediates);
	return ret->leaf;
}

static bool decode(const struct file *part, const char *pins, struct supplied *ret,
                   struct error *error)
{
	if ((part[SUPPLY_CA].size &&
	     !(ret->anchors = decode_certificates(&part[SUPPLY_CA], error))) ||
	    (part[SUPPLY_CRL].size && !(ret->crls = decode_crls(&part[SUPPLY_CRL], error))))
		return fail(error, TLSSEP_STATUS_INVALID, "%s", error->text);
	return decode_pins(pins, ret, error) && decode_identity(part, &ret->own, error);
}

/* A program brings the same to each connection, and a bundle of CAs is slow to decode. */
static bool find_or_decode(const struct open_request *untrusted, struct slot *slot,
                           struct supplied **ret, struct error *error)
{
	__attribute__((cleanup(files_wipe))) struct files files = { 0 };
	struct message key = ask_begin(CACHED_SUPPLIED);

	if (!copy_parts(untrusted, slot, &files, &key, error))
		return false;
	struct supplied *supplied = cache_get(&key);
	bool cached = supplied;

	*ret = supplied = supplied ?: calloc(1, sizeof *supplied);
	if (!supplied)
		return fail_memory(error);
	supplied->references++;
	if (cached)
		return true;
	if (!SHA256(key.data, key.at, supplied->hash))
		return fail_memory(error);
	if (!decode(files.part, untrusted->pins, supplied, error))
		return false;
	supplied->references++;
	cache_charge(sizeof *supplied + files.part[SUPPLY_CA].size + files.part[SUPPLY_CRL].size);
	return cache_put(&key, supplied, release_cached, error);
}

bool supplied_read(const struct open_request *untrusted, struct slot *slot,
                   struct handshake *handshake, struct error *error)
{
	const uint32_t *sizes = untrusted->sizes;

	if (!untrusted->pins &&
	    memcmp(sizes, (uint32_t[SUPPLY_COUNT]){ 0 }, sizeof untrusted->sizes) == 0)
		return true;
	if (sizes[SUPPLY_KEY] && untrusted->identity)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "give a key or name an identity, but not both");
	if (sizes[SUPPLY_KEY] && !(handshake->rule.quorum.methods & METHOD(METHOD_APPLICATION)))
		return fail(error, TLSSEP_STATUS_DENIED,
		            "the program may bring its own key only where the policy lists "
		            "\"application\"");
	return find_or_decode(untrusted, slot, &handshake->supplied, error);
}
