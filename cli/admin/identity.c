/*
 * tlssep identity add: installs a certificate and its key, and the stanza that grants them.
 *
 * Both go in one file, so one rename renews them and no server ever sees half a pair. Nothing is
 * renamed until the tlssep user has been seen to load it.
 */
#include "cli/admin/admin.h"

#include "cli/admin/account.h"
#include "cli/admin/drop-in.h"
#include "cli/admin/identity-list.h"
#include "cli/admin/identity-remove.h"
#include "cli/admin/print-reference.h"
#include "cli/admin/renewal.h"
#include "cli/admin/signing-files.h"
#include "cli/admin/sites.h"
#include "cli/admin/text.h"
#include "decorator/load/identity.h"

#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>

/* The decorator passes over names that begin with a dot. One run at a time uses these. */
#define NEW_PAIR IDENTITIES "/.new"
#define NEW_DROP_IN DROP_INS "/.identity.new"

static bool load_pair(const struct caller *caller, const char *certpath, const char *keypath,
                      struct credential *ret, struct error *error)
{
	const struct identity identity = { .certpath = certpath, .privkeypath = keypath };
	AUTO_IDENTITY_FILES files = { 0 };

	return identity_read(caller, &identity, &files, error) &&
	       identity_decode(&identity, &files, NULL, NULL, ret, error) &&
	       credential_current(ret, certpath, error);
}

/* The originals are the caller's own, so they may be anywhere and have any owner. */
static bool read_originals(const struct order *order, struct credential *ret, struct error *error)
{
	char cert[PATH_MAX], key[PATH_MAX];

	if (!realpath(order->cert, cert))
		return fail(error, TLSSEP_STATUS_IDENTITY, "cannot read %s: %m", order->cert);
	if (!realpath(order->key, key))
		return fail(error, TLSSEP_STATUS_IDENTITY, "cannot read %s: %m", order->key);
	return load_pair(&ourselves, cert, key, ret, error);
}

/* A server that starts as root is taken to become the first of the users. May be NULL. */
static const char *root_becomes(const struct order *order)
{
	return order->signing && order->users.count > 0 ? order->users.item[0] : NULL;
}

static bool plan_own_stanza(struct order *order, struct error *error)
{
	const struct stanza *by = &order->selectors;
	AUTO_FREE char *settings = NULL;
	size_t size;

	FILE *out = open_memstream(&settings, &size);
	if (!out)
		return fail_memory(error);
	print_setting(out, "path", by->path);
	print_setting(out, "profile",
	              by->profile || by->path || by->host ? by->profile : order->name);
	print_setting(out, "host", by->host);
	print_setting(out, order->client ? "client_certpath" : "certpath", order->pair_path);
	print_setting(out, order->client ? "client_privkeypath" : "privkeypath", order->pair_path);
	print_list(out, "users", &order->users);
	print_list(out, "groups", &order->groups);
	if (order->signing)
		fputs(SIGNING_LINE, out);
	print_setting(out, "root_becomes", root_becomes(order));
	if (fclose(out) != 0)
		return fail_memory(error);
	return compose_drop_in(settings, &order->drop_in, error);
}

static bool plan_drop_in(struct order *order, struct error *error)
{
	const struct site site = {
		.profile = order->selectors.profile,
		.name = order->name,
		.hosts = &order->sites,
		.users = &order->users,
		.groups = &order->groups,
		.signing = order->signing,
		.root_becomes = root_becomes(order),
	};
	bool has_stanza = access(order->drop_in_path, F_OK) == 0 || is_site(order->name);

	if (order->renew || (!order->describes_stanza && has_stanza))
		return true;
	order->drop_in.path = order->drop_in_path;
	if (order->sites.count > 0)
		return compose_sites(&site, &order->drop_in, error);
	return plan_own_stanza(order, error);
}

static bool write_pair(const struct credential *pair, struct error *error)
{
	AUTO(BIO) pem = BIO_new(BIO_s_secmem());
	bool made = pem && PEM_write_bio_PrivateKey(pem, pair->private, NULL, NULL, 0, NULL, NULL);
	char *data;

	for (int i = 0; made && i < sk_X509_num(pair->chain); i++)
		made = PEM_write_bio_X509(pem, sk_X509_value(pair->chain, i));
	if (!made)
		return fail(error, TLSSEP_STATUS_SYSTEM, "cannot encode the pair: %s",
		            openssl_cause());
	size_t size = (size_t)BIO_get_mem_data(pem, &data);
	return write_file(NEW_PAIR, data, size, FOR_DECORATOR, error);
}

static bool write_drop_in(const struct file *drop_in, struct error *error)
{
	if (!drop_in->data)
		return true;
	return make_directory(DROP_INS, error) &&
	       write_file(NEW_DROP_IN, drop_in->data, drop_in->size, FOR_EVERYONE, error);
}

/* Whether the installed pair has the content, owner and mode of the new one. */
static bool is_installed(const char *path)
{
	AUTO_FILE old = { 0 };
	AUTO_FILE fresh = { 0 };
	struct stat was, would_be;
	struct error ignored;

	if (stat(path, &was) < 0 || stat(NEW_PAIR, &would_be) < 0 ||
	    was.st_uid != would_be.st_uid || was.st_gid != would_be.st_gid ||
	    was.st_mode != would_be.st_mode)
		return false;
	return read_own_file(path, &old, &ignored) && read_own_file(NEW_PAIR, &fresh, &ignored) &&
	       old.size == fresh.size && memcmp(old.data, fresh.data, old.size) == 0;
}

/* A renewal does not depend on the rest of the policy: a fault there must not let it expire. */
static int try_as_decorator(const void *argument)
{
	const struct order *order = argument;
	AUTO_CREDENTIAL pair = { 0 };
	struct error error;
	bool loads = become_decorator(&order->caller, &error) &&
	             load_pair(&order->caller, NEW_PAIR, NEW_PAIR, &pair, &error);

	if (loads && order->drop_in.data)
		loads = check_drop_in(&order->caller, &order->drop_in, &error);
	if (!loads)
		return (int)refuse(EXIT_SETUP, "nothing was changed: %s", error.text);
	return EXIT_OK;
}

static bool commit_pair(const struct order *order, const struct credential *pair, bool has_signed,
                        struct error *error)
{
	struct date end = date_of(certificate_time(X509_get0_notAfter(leaf_of(pair))));

	if (is_installed(order->pair_path)) {
		if (!order->drop_in.data)
			printf("The identity %s is unchanged, and valid until %s.\n", order->name,
			       end.text);
		return true;
	}
	if (has_signed && !order->drop_old_keys &&
	    !keep_replaced_key(order->name, leaf_of(pair), error))
		return false;
	if (!commit(NEW_PAIR, order->pair_path, IDENTITIES, error))
		return false;
	printf("Installed %s, valid until %s.\n", order->pair_path, end.text);
	return true;
}

/*
 * The pair goes first, so that no stanza ever names a file that is missing, and no server loads a
 * certificate whose key is not there. A renewal reads no policy, so it knows an identity that signs
 * by its public chain.
 */
static bool commit_changes(const struct order *order, const struct credential *pair,
                           struct error *error)
{
	const struct file *drop_in = &order->drop_in;
	bool has_signed = !file_absent(identity_path(order->name, CHAIN_SUFFIX).text);

	if (!commit_pair(order, pair, has_signed, error))
		return false;
	if ((has_signed || order->signing) && !publish_chain(order->name, pair->chain, error))
		return false;
	if (order->drop_old_keys && !drop_replaced_keys(order->name, error))
		return false;
	if (order->units.count > 0 && !remember_units(order->name, &order->units, error))
		return false;
	if (drop_in->data) {
		if (!commit(NEW_DROP_IN, drop_in->path, DROP_INS, error))
			return false;
		printf("Wrote %s:\n%s", drop_in->path, strstr(drop_in->data, "\nprograms") + 1);
	}
	return prune_replaced_keys(order->name, error);
}

static enum exit_code replace_files(struct order *order, const struct credential *pair)
{
	struct error error;

	if (order->renew && !check_renewal(order->pair_path, leaf_of(pair), &error))
		return refuse_with(&error);
	if (!plan_drop_in(order, &error) || !write_pair(pair, &error) ||
	    !write_drop_in(&order->drop_in, &error))
		return refuse_with(&error);
	int result = in_child(try_as_decorator, order);
	if (result < 0)
		return refuse(EXIT_OTHER, "nothing was changed: the trial of the new files failed");
	if (result != EXIT_OK)
		return (enum exit_code)result;
	return commit_changes(order, pair, &error) ? EXIT_OK : refuse_with(&error);
}

static enum exit_code install(struct order *order)
{
	AUTO_CREDENTIAL pair = { 0 };
	struct error error;

	if (!check_order(order, &error) || !read_originals(order, &pair, &error) ||
	    !make_directory(CONFIG_DIRECTORY, &error) || !make_directory(KEYS, &error) ||
	    !make_directory(IDENTITIES, &error))
		return refuse_with(&error);
	AUTO_CLOSE int lock = lock_identities(&error);
	if (lock < 0)
		return refuse_with(&error);
	enum exit_code code = replace_files(order, &pair);
	unlink(NEW_PAIR);
	unlink(NEW_DROP_IN);
	return code;
}

enum exit_code run_identity(int argc, char **argv)
{
	static struct order order;

	read_order(argc, argv, &order);
	if (order.verb == VERB_LIST)
		return list_identities(&order.caller, order.json);
	if (order.verb == VERB_REMOVE)
		return remove_identity(&order);
	if (order.verb == VERB_REFERENCE)
		return print_reference(order.name, order.selectors.profile);
	if (order.renew &&
	    (!is_name(order.name) || (access(order.pair_path, F_OK) < 0 && errno == ENOENT)))
		return EXIT_OK;
	return install(&order);
}
