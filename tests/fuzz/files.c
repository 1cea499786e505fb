/* The contents of files. The first byte says which kind. */
#include "fuzz.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <string.h>

enum kind { CERTIFICATES, CHAIN, KEY, CRLS, STAPLE, PIN_ENTRY, DNS_ANCHORS, KINDS };

static struct key own;
static int directory;

void fuzz_prepare(void)
{
	struct error error;

	keeper_prepare();
	require(identity_read(state_config()->top.keyring[ROLE_SERVER].item, &own, &error));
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
	struct entry_name name = store_entry_name("a.test", 443);
	struct stored entry;

	save(name.text, file);
	if (!store_read(directory, name.text, &entry, error))
		return false;
	/* An entry that is there never passes for none, or for another host's. */
	require(is_pin(entry.pin.text) && strcmp(entry.host, "a.test") == 0 && entry.port == 443);
	return true;
}

static bool read_staple(const struct file *file, struct error *error)
{
	AUTO_FILE staple = { 0 };

	save("staple", file);
	return identity_staple(home_path("files/staple").text, &own, &staple, &(int64_t){ 0 },
	                       error);
}

static bool decode(enum kind kind, const struct file *file, struct error *error)
{
	if (kind == STAPLE || kind == PIN_ENTRY)
		return (kind == STAPLE ? read_staple : read_pin_entry)(file, error);
	if (kind == DNS_ANCHORS)
		return has_trust_anchor(file->data) || fail(error, TLSSEP_STATUS_CONFIG, "none");
	if (kind == KEY) {
		AUTO(EVP_PKEY) key = decode_key(file, error);
		return key;
	}
	if (kind == CRLS) {
		AUTO(crls) lists = decode_crls(file, error);
		require(!lists || sk_X509_CRL_num(lists) > 0);
		return lists;
	}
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
