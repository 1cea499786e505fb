/*
 * tlssep identity add: installs a certificate and its key, and the stanza that grants them.
 *
 * Both go in one file, so one rename renews them and no server ever sees half a pair. Nothing is
 * renamed until the tlssep user has been seen to load it.
 */
#include "cli/admin/admin.h"

#include "cli/admin/account.h"
#include "cli/admin/drop-in.h"
#include "cli/admin/renewal.h"
#include "cli/admin/text.h"
#include "decorator/boot/privilege.h"
#include "decorator/load/identity.h"
#include "decorator/load/texts.h"

#include <openssl/pem.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define KEYS CONFIG_DIRECTORY "/tlssep"
#define IDENTITIES KEYS "/identities"
#define NAME_LENGTH_MAX 200

/* The decorator passes over names that begin with a dot. One run at a time uses these. */
#define NEW_PAIR IDENTITIES "/.new"
#define NEW_DROP_IN DROP_INS "/.identity.new"

struct order {
	struct caller caller;
	const char *name, *cert, *key;
	struct stanza selectors;
	struct strings users, groups;
	bool client, renew;
	bool describes_stanza;
	char pair_path[PATH_MAX], drop_in_path[PATH_MAX];
	struct file drop_in; /* its data is NULL if the installed one stays */
};

static void read_options(int argc, char **argv, struct order *order)
{
	static const struct option known[] = {
		{ "cert", required_argument, NULL, 'c' },
		{ "key", required_argument, NULL, 'k' },
		{ "user", required_argument, NULL, 'u' },
		{ "group", required_argument, NULL, 'g' },
		{ "profile", required_argument, NULL, 'p' },
		{ "program", required_argument, NULL, 'P' },
		{ "host", required_argument, NULL, 'H' },
		{ "client", no_argument, NULL, 'C' },
		{ "renew", no_argument, NULL, 'r' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	for (;;) {
		int option = next_option(argc, argv, known);

		if (option == -1)
			break;
		if (option != 'c' && option != 'k' && option != 'r')
			order->describes_stanza = true;
		switch (option) {
		case 'c':
			order->cert = optarg;
			break;
		case 'k':
			order->key = optarg;
			break;
		case 'u':
			order->users.item[order->users.count++] = text_argument();
			break;
		case 'g':
			order->groups.item[order->groups.count++] = text_argument();
			break;
		case 'p':
			order->selectors.profile = text_argument();
			break;
		case 'P':
			order->selectors.path = program_argument();
			break;
		case 'H':
			order->selectors.host = text_argument();
			break;
		case 'C':
			order->client = true;
			break;
		default:
			order->renew = true;
		}
	}
	/* Anything but "add NAME" is left for only_argument() to refuse. */
	if (optind < argc && strcmp(argv[optind], "add") == 0)
		optind++;
	else
		optind = argc;
	order->name = only_argument(argc, argv);
}

static bool is_name(const char *name)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	                             "0123456789._-");

	return length > 0 && length <= NAME_LENGTH_MAX && !name[length] && *name != '.';
}

#define fail_usage(error, ...) fail(error, TLSSEP_STATUS_INVALID, __VA_ARGS__)

static bool check_order(const struct order *order, struct error *error)
{
	bool isolated = is_isolated(&order->caller);

	if (!is_name(order->name))
		return fail_usage(error,
		                  "a name is up to %d letters, digits, '-', '_' and '.', and does "
		                  "not begin with a dot",
		                  NAME_LENGTH_MAX);
	if (order->selectors.host && !order->client)
		return fail_usage(error,
		                  "--host selects outgoing connections, so it needs --client");
	for (size_t i = 0; i < order->users.count; i++)
		if (!find_user(order->users.item[i], error))
			return false;
	for (size_t i = 0; i < order->groups.count; i++)
		if (!find_group(order->groups.item[i], &(gid_t){ 0 }, error))
			return false;
	if (order->caller.config)
		return fail_usage(error,
		                  "this changes the system's policy, but TLSSEP_CONFIG is set");
	if (!isolated && order->users.count + order->groups.count > 0)
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "no key can be granted: " DECORATOR_PATH " is not setuid tlssep");
	if (isolated && geteuid() != 0)
		return fail(error, TLSSEP_STATUS_DENIED, "this needs root");
	return true;
}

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

static bool plan_drop_in(struct order *order, struct error *error)
{
	const struct stanza *by = &order->selectors;
	AUTO_FREE char *settings = NULL;
	size_t size;

	if (order->renew || (!order->describes_stanza && access(order->drop_in_path, F_OK) == 0))
		return true;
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
	if (fclose(out) != 0)
		return fail_memory(error);
	order->drop_in.path = order->drop_in_path;
	return compose_drop_in(settings, &order->drop_in, error);
}

static bool fail_on(const char *path, struct error *error)
{
	return fail(error, TLSSEP_STATUS_SYSTEM, "cannot write %s: %m", path);
}

static bool make_directory(const char *path, struct error *error)
{
	bool made = mkdir(path, 0755) == 0;

	if (!made && errno == EEXIST)
		return true;
	if (!made || chmod(path, 0755) < 0)
		return fail_on(path, error);
	return true;
}

/* Nobody else can open it until it has its group. */
static bool write_file(const char *path, const char *data, size_t size, gid_t group, mode_t mode,
                       struct error *error)
{
	unlink(path);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_on(path, error);
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, data + done, size - done);

		if (written < 0)
			return fail_on(path, error);
		done += (size_t)written;
	}
	if (fchown(fd, (uid_t)-1, group) < 0 || fchmod(fd, mode) < 0 || fsync(fd) < 0)
		return fail_on(path, error);
	return true;
}

static bool write_pair(const struct credential *pair, struct error *error)
{
	AUTO(BIO) pem = BIO_new(BIO_s_secmem());
	gid_t group = (gid_t)-1;
	mode_t mode = service_account(&(uid_t){ 0 }, &group) ? 0640 : 0600;
	bool made = pem && PEM_write_bio_PrivateKey(pem, pair->private, NULL, NULL, 0, NULL, NULL);
	char *data;

	for (int i = 0; made && i < sk_X509_num(pair->chain); i++)
		made = PEM_write_bio_X509(pem, sk_X509_value(pair->chain, i));
	if (!made)
		return fail(error, TLSSEP_STATUS_SYSTEM, "cannot encode the pair: %s",
		            openssl_cause());
	size_t size = (size_t)BIO_get_mem_data(pem, &data);
	return write_file(NEW_PAIR, data, size, group, mode, error);
}

static bool write_drop_in(const struct file *drop_in, struct error *error)
{
	if (!drop_in->data)
		return true;
	return make_directory(DROP_INS, error) &&
	       write_file(NEW_DROP_IN, drop_in->data, drop_in->size, (gid_t)-1, 0644, error);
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

static bool commit(const char *from, const char *to, const char *directory, struct error *error)
{
	AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || rename(from, to) < 0 || fsync(fd) < 0)
		return fail_on(to, error);
	return true;
}

/* The pair goes first, so that no stanza ever names a file that is missing. */
static bool commit_changes(const struct order *order, const struct credential *pair,
                           struct error *error)
{
	const struct file *drop_in = &order->drop_in;
	struct date end = date_of(certificate_time(X509_get0_notAfter(leaf_of(pair))));

	if (!is_installed(order->pair_path)) {
		if (!commit(NEW_PAIR, order->pair_path, IDENTITIES, error))
			return false;
		printf("Installed %s, valid until %s.\n", order->pair_path, end.text);
	} else if (!drop_in->data) {
		printf("The identity %s is unchanged, and valid until %s.\n", order->name,
		       end.text);
	}
	if (!drop_in->data)
		return true;
	if (!commit(NEW_DROP_IN, drop_in->path, DROP_INS, error))
		return false;
	printf("Wrote %s:\n%s", drop_in->path, strstr(drop_in->data, "\nprograms") + 1);
	return true;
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
	/* Not a lock on the directory, which any user could hold for ever. */
	AUTO_CLOSE int lock =
		open(IDENTITIES "/.lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (lock < 0 || flock(lock, LOCK_EX) < 0)
		return refuse(EXIT_OTHER, "cannot lock " IDENTITIES ": %m");
	enum exit_code code = replace_files(order, &pair);
	unlink(NEW_PAIR);
	unlink(NEW_DROP_IN);
	return code;
}

enum exit_code run_identity(int argc, char **argv)
{
	static struct order order;

	order.users.item = calloc((size_t)argc, sizeof *order.users.item);
	order.groups.item = calloc((size_t)argc, sizeof *order.groups.item);
	if (!order.users.item || !order.groups.item)
		return refuse(EXIT_OTHER, "out of memory");
	order.caller = usual_caller();
	read_options(argc, argv, &order);
	if (!order.cert || !order.key)
		return refuse(EXIT_USAGE, "both --cert and --key are needed");
	if (order.renew && order.describes_stanza)
		return refuse(EXIT_USAGE, "--renew takes only NAME, --cert and --key");

	snprintf(order.pair_path, PATH_MAX, "%s/%s.pem", IDENTITIES, order.name);
	snprintf(order.drop_in_path, PATH_MAX, "%s/identity-%s.cfg", DROP_INS, order.name);
	if (order.renew &&
	    (!is_name(order.name) || (access(order.pair_path, F_OK) < 0 && errno == ENOENT)))
		return EXIT_OK;
	return install(&order);
}
