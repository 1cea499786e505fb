#include "cli/admin/signing-files.h"

#include "cli/admin/account.h"
#include "cli/admin/text.h"
#include "decorator/load/replaced.h"

#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>

#define UNITS_SUFFIX ".reload"
#define UNITS_HEADING "# Format 1: the units that the certbot hook reloads, one on each line.\n"

static struct path replaced_directory(const char *name)
{
	return identity_path(name, ".pem" REPLACED_SUFFIX);
}

static int key_type_of(X509 *certificate)
{
	return EVP_PKEY_get_base_id(X509_get0_pubkey(certificate));
}

bool keep_replaced_key(const char *name, X509 *successor, struct error *error)
{
	const struct path pair_path = identity_path(name, ".pem");
	const struct path directory = replaced_directory(name);
	AUTO_FILE pair = { 0 };
	char path[2 * PATH_MAX];

	if (file_absent(pair_path.text))
		return true;
	if (!read_own_file(pair_path.text, &pair, error))
		return false;
	/* No server can have a damaged pair's certificate, and this run is what mends it. */
	AUTO(certificates) chain = decode_certificates(&pair, error);
	if (!chain)
		return error->status == TLSSEP_STATUS_IDENTITY;

	X509 *leaf = sk_X509_value(chain, 0);
	const struct digest_text id = key_id_of(leaf);
	if (!id.text[0])
		return fail_memory(error);
	if (strcmp(id.text, key_id_of(successor).text) == 0)
		return true;
	snprintf(path, sizeof path, "%s/%s", directory.text, id.text);
	if (!make_directory(directory.text, error) ||
	    !replace_file(path, pair.data, pair.size, FOR_DECORATOR, directory.text, error))
		return false;
	if (key_type_of(leaf) == key_type_of(successor))
		puts("The old key signs for one more day. Reload the server before then.");
	else
		puts("The new key is of another type. Reload the server now: a process that starts "
		     "with the old certificate cannot find the old key.");
	return true;
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static bool delete_keys(const char *directory, bool all, struct error *error)
{
	AUTO_LISTING listing = { 0 };

	if (!list_directory(&ourselves, directory, FILE_PUBLIC, is_visible, &listing, error))
		return false;
	for (size_t i = 0; i < listing.count; i++) {
		char path[2 * PATH_MAX];
		struct stat status;

		snprintf(path, sizeof path, "%s/%s", directory, listing.entry[i]->d_name);
		if (!all && stat(path, &status) == 0 && is_within_grace(status.st_mtime))
			continue;
		if (unlink(path) < 0)
			return fail(error, TLSSEP_STATUS_SYSTEM, "cannot delete %s: %m", path);
	}
	return true;
}

bool prune_replaced_keys(const char *name, struct error *error)
{
	const struct path directory = replaced_directory(name);

	return file_absent(directory.text) || delete_keys(directory.text, false, error);
}

/* An empty directory tells a keeper that no replaced key may sign. */
static bool leave_empty(const char *directory, struct error *error)
{
	return make_directory(directory, error) && delete_keys(directory, true, error);
}

bool drop_replaced_keys(const char *name, struct error *error)
{
	if (!leave_empty(replaced_directory(name).text, error))
		return false;
	puts("No replaced key signs any more. Reload any server that shows an old certificate.");
	return true;
}

/*
 * The empty directory stays. If the name is added again before a keeper has seen it go, that keeper
 * would otherwise take the new pair for a renewal, and let the removed key sign on.
 */
bool delete_signing_files(const char *name, struct error *error)
{
	const struct path directory = replaced_directory(name);
	const struct path chain = identity_path(name, CHAIN_SUFFIX);
	bool has_signed = !file_absent(chain.text) || !file_absent(directory.text);

	if (has_signed && !leave_empty(directory.text, error))
		return false;
	return delete_file(chain.text, error) &&
	       delete_file(identity_path(name, UNITS_SUFFIX).text, error);
}

static bool publish(const char *path, BIO *text, struct error *error)
{
	AUTO_FILE old = { 0 };
	struct error ignored;
	char *data;
	size_t size = (size_t)BIO_get_mem_data(text, &data);

	if (read_own_file(path, &old, &ignored) && old.size == size &&
	    memcmp(old.data, data, size) == 0)
		return true;
	if (!replace_file(path, data, size, FOR_EVERYONE, IDENTITIES, error))
		return false;
	printf("Wrote %s.\n", path);
	return true;
}

bool publish_chain(const char *name, const certificates *chain, struct error *error)
{
	AUTO(BIO) text = BIO_new(BIO_s_mem());

	for (int i = 0; i < sk_X509_num(chain); i++)
		if (!text || !PEM_write_bio_X509(text, sk_X509_value(chain, i)))
			return fail_memory(error);
	return publish(identity_path(name, CHAIN_SUFFIX).text, text, error);
}

bool is_unit_name(const char *name)
{
	return strlen(name) <= NAME_LENGTH_MAX &&
	       matches_pattern("^[A-Za-z0-9][A-Za-z0-9:_.@\\-]*$", name);
}

bool remember_units(const char *name, const struct strings *units, struct error *error)
{
	AUTO(BIO) text = BIO_new(BIO_s_mem());

	if (!text || BIO_puts(text, UNITS_HEADING) <= 0)
		return fail_memory(error);
	for (size_t i = 0; i < units->count; i++)
		if (BIO_printf(text, "%s\n", units->item[i]) <= 0)
			return fail_memory(error);
	return publish(identity_path(name, UNITS_SUFFIX).text, text, error);
}
