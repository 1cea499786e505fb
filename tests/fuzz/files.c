/* The contents of files. The first byte says which kind. */
#include "fuzz.h"

#include "decorator/load/anchors.h"
#include "decorator/load/identity.h"
#include "decorator/pki/bundle.h"
#include "decorator/worker/verify/crl_index.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <string.h>
#include <sys/mman.h>

enum kind {
	CERTIFICATES,
	CHAIN,
	KEY,
	CRLS,
	STAPLE,
	PIN_ENTRY,
	DNS_ANCHORS,
	BUNDLE,
	CRL_INDEX,
	KINDS
};

static const struct store *store;
static struct credential own;
static int directory;

void fuzz_prepare(void)
{
	struct error error;

	store = keeper_prepare();
	AUTO(snapshot_s) policy = state_last();
	const struct identity *identity = policy->config->top.keyring[ROLE_SERVER].item;
	AUTO_IDENTITY_FILES files = { 0 };
	require(identity_read(store->caller, identity, &files, &error));
	require(identity_decode(identity, &files, NULL, NULL, &own, &error));
	directory = open(home_path("files").text, O_RDONLY | O_DIRECTORY);
	require(directory >= 0);
}

static void save(const char *name, const struct file *file)
{
	AUTO_CLOSE int fd = openat(directory, name, O_WRONLY | O_CREAT, 0600);

	require(write(fd, file->data, file->size) == (ssize_t)file->size);
	require(ftruncate(fd, (off_t)file->size) == 0);
}

static bool read_pin_entry(const struct file *file, struct error *error)
{
	struct digest_text name = store_entry_name("a.test", 443);
	struct stored entry;

	save(name.text, file);
	if (!store_read(store, directory, name.text, &entry, error))
		return false;
	/* An entry that is there never passes for none, or for another host's. */
	require(is_pin(entry.pin.text) && strcmp(entry.host, "a.test") == 0 && entry.port == 443);
	return true;
}

static bool skim_bundle(const struct file *file, struct error *error)
{
	struct bundle bundle = { .item = NULL };
	bool skimmed = bundle_skim(&bundle, file, error);

	require(!skimmed || bundle.count > 0);
	bundle_clear(&bundle);
	return skimmed;
}

/* Looks in each CRL as a handshake would, and releases the index, which may be NULL. */
static bool use_index(struct crl_index *index)
{
	struct digest serial;

	if (!index)
		return false;
	require(index->count > 0);
	require(serial_digest(X509_get0_serialNumber(leaf_of(&own)), &serial));
	for (size_t i = 0; i < index->count; i++) {
		(void)crl_lists(&index->lists[i], &serial);
		/* Our own key is a leaf's, and has signed no CRL. */
		require(!crl_signed_by(&index->lists[i], X509_get0_pubkey(leaf_of(&own))));
	}
	crl_index_release(index);
	return true;
}

static bool map_index(const struct file *file, struct error *error)
{
	AUTO_CLOSE int fd = memfd_create("index", MFD_CLOEXEC);

	require(write(fd, file->data, file->size) == (ssize_t)file->size);
	return use_index(crl_index_map(fd, error));
}

static bool decode(enum kind kind, const struct file *file, struct error *error)
{
	if (kind == STAPLE)
		return check_staple(file, leaf_of(&own), &(int64_t){ 0 }, error);
	if (kind == PIN_ENTRY)
		return read_pin_entry(file, error);
	if (kind == BUNDLE)
		return skim_bundle(file, error);
	if (kind == DNS_ANCHORS) {
		error_set(error, TLSSEP_STATUS_CONFIG, "none");
		return has_trust_anchor(file->data);
	}
	if (kind == KEY) {
		AUTO(EVP_PKEY) key = decode_key(file, error);
		return key;
	}
	if (kind == CRLS)
		return use_index(crl_index_decode(file, error));
	if (kind == CRL_INDEX)
		return map_index(file, error);
	AUTO(certificates)
	stack = kind == CHAIN ? decode_chain(file, own.private, "key", error)
	                      : decode_certificates(file, error);
	require(!stack || sk_X509_num(stack) > 0);
	return stack;
}

bool fuzz_one(struct message input)
{
	enum kind kind = next_byte(&input) % KINDS;
	AUTO_FILE file = file_of(input);
	struct error error = { 0 };
	bool decoded = decode(kind, &file, &error);

	ERR_clear_error();
	return check_outcome(decoded, &error);
}
