/*
 * tlssep identity add: installs a certificate and its key, and the stanza that grants them.
 *
 * Both go in one file, so one rename renews them and no server ever sees half a pair. Nothing is
 * renamed until the tlssep user has been seen to load it.
 */
#include "cli/admin/admin.h"

#include "decorator/boot/privilege.h"

#include "channel/host.h"
#include "paths.h"

#include <openssl/pem.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define KEYS CONFIG_DIRECTORY "/tlssep"
#define IDENTITIES KEYS "/identities"
#define DROP_INS CONFIG_DIRECTORY "/tlssep.d"
#define HEADING "# Written by tlssep identity add. Renewals leave it as it is.\n"
#define NAME_LENGTH_MAX 200

/* The decorator passes over names that begin with a dot. One run at a time uses these. */
#define NEW_PAIR IDENTITIES "/.new"
#define NEW_DROP_IN DROP_INS "/.identity.new"

struct order {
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

	for (int option; (option = next_option(argc, argv, known)) != -1;) {
		struct strings *list = option == 'u' ? &order->users : &order->groups;

		order->describes_stanza |= !strchr("ckr", option);
		if (option == 'c' || option == 'k')
			*(option == 'c' ? &order->cert : &order->key) = optarg;
		else if (option == 'u' || option == 'g')
			list->item[list->count++] = text_argument();
		else if (option == 'p')
			order->selectors.profile = text_argument();
		else if (option == 'P')
			order->selectors.path = program_argument();
		else if (option == 'H')
			order->selectors.host = text_argument();
		else
			*(option == 'C' ? &order->client : &order->renew) = true;
	}
	/* Anything but "add NAME" is left for only_argument() to refuse. */
	optind = optind < argc && strcmp(argv[optind], "add") == 0 ? optind + 1 : argc;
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
	bool isolated = imitate_decorator();

	if (!is_name(order->name))
		return fail_usage(error,
		                  "a name is up to %d letters, digits, '-', '_' and '.', and does "
		                  "not begin with a dot",
		                  NAME_LENGTH_MAX);
	if (order->selectors.host && !order->client)
		return fail_usage(error,
		                  "--host selects outgoing connections, so it needs --client");
	for (size_t i = 0; i < order->users.count; i++)
		if (!find_user(order->users.item[i]))
			return fail_usage(error, "there is no user \"%s\"", order->users.item[i]);
	for (size_t i = 0; i < order->groups.count; i++)
		if (!find_group(order->groups.item[i], &(gid_t){ 0 }))
			return fail_usage(error, "there is no group \"%s\"", order->groups.item[i]);
	if (served.caller.config)
		return fail_usage(error,
		                  "this changes the system's policy, but TLSSEP_CONFIG is set");
	if (!isolated && order->users.count + order->groups.count > 0)
		return fail(error, TLSSEP_STATUS_ISOLATION,
		            "no key can be granted: " DECORATOR_PATH " is not setuid tlssep");
	return !isolated || geteuid() == 0 || fail(error, TLSSEP_STATUS_DENIED, "this needs root");
}

/* The originals are the caller's own, so they may be anywhere and have any owner. */
static bool read_originals(const struct order *order, struct key *ret, struct error *error)
{
	char cert[PATH_MAX], key[PATH_MAX];
	struct identity identity = { .certpath = cert, .privkeypath = key };

	if (!realpath(order->cert, cert))
		return fail(error, TLSSEP_STATUS_IDENTITY, "cannot read %s: %m", order->cert);
	if (!realpath(order->key, key))
		return fail(error, TLSSEP_STATUS_IDENTITY, "cannot read %s: %m", order->key);
	served.caller = (struct caller){ .mode = TLSSEP_MODE_SAME_USER, .config = "" };
	bool sound =
		identity_read(&identity, ret, error) && identity_current(&identity, ret, error);
	served.caller.config = NULL;
	return sound;
}

static bool compose_drop_in(struct order *order, struct error *error)
{
	const struct stanza *by = &order->selectors;
	AUTO_FILE old = { 0 };

	if (access(order->drop_in_path, F_OK) == 0) {
		if (!order->describes_stanza)
			return true;
		if (!read_own_file(order->drop_in_path, &old, error))
			return false;
		if (strncmp(old.data, HEADING, strlen(HEADING)) != 0)
			return fail(error, TLSSEP_STATUS_CONFIG,
			            "%s was not written by this command; move it away first",
			            old.path);
	}
	order->drop_in.path = order->drop_in_path;
	FILE *out = open_memstream(&order->drop_in.data, &order->drop_in.size);
	if (!out)
		return fail_memory(error);
	fputs(HEADING "programs = ({\n", out);
	print_setting(out, "path", by->path);
	print_setting(out, "profile",
	              by->profile || by->path || by->host ? by->profile : order->name);
	print_setting(out, "host", by->host);
	print_setting(out, order->client ? "client_certpath" : "certpath", order->pair_path);
	print_setting(out, order->client ? "client_privkeypath" : "privkeypath", order->pair_path);
	print_list(out, "users", &order->users);
	print_list(out, "groups", &order->groups);
	fputs("});\n", out);
	return fclose(out) == 0 || fail_memory(error);
}

static bool fail_on(const char *path, struct error *error)
{
	return fail(error, TLSSEP_STATUS_SYSTEM, "cannot write %s: %m", path);
}

static bool make_directory(const char *path, struct error *error)
{
	return (mkdir(path, 0755) == 0 ? chmod(path, 0755) == 0 : errno == EEXIST) ||
	       fail_on(path, error);
}

/* Nobody else can open it until it has its group. */
static bool write_file(const char *path, const char *data, size_t size, gid_t group, mode_t mode,
                       struct error *error)
{
	unlink(path);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	ssize_t written = 0;

	for (; fd >= 0 && written >= 0 && size > 0; data += written, size -= (size_t)written)
		written = write(fd, data, size);
	return (fd >= 0 && written >= 0 && fchown(fd, (uid_t)-1, group) == 0 &&
	        fchmod(fd, mode) == 0 && fsync(fd) == 0) ||
	       fail_on(path, error);
}

static bool write_pair(const struct key *key, struct error *error)
{
	AUTO(BIO) pem = BIO_new(BIO_s_secmem());
	gid_t group = (gid_t)-1;
	mode_t mode = service_account(&(uid_t){ 0 }, &group) ? 0640 : 0600;
	bool made = pem && PEM_write_bio_PrivateKey(pem, key->private, NULL, NULL, 0, NULL, NULL);
	char *data;

	for (int i = 0; made && i < sk_X509_num(key->chain); i++)
		made = PEM_write_bio_X509(pem, sk_X509_value(key->chain, i));
	if (!made)
		return fail(error, TLSSEP_STATUS_SYSTEM, "cannot encode the pair: %s",
		            openssl_cause());
	size_t size = (size_t)BIO_get_mem_data(pem, &data);
	return write_file(NEW_PAIR, data, size, group, mode, error);
}

static bool is_within(const char *selector, const char *wider)
{
	return !wider || (selector && strcmp(selector, wider) == 0);
}

/* Whether the new stanza takes over connections that are all the old one's now. */
static bool overrides(const struct stanza *new, const struct stanza *old)
{
	return is_within(new->path, old->path) && is_within(new->profile, old->profile) &&
	       !old->user &&
	       (is_within(new->host, old->host) ||
	        (new->host &&host_match(old->host, new->host) != MATCH_NONE));
}

static bool trusts_alike(const struct stanza *a, const struct stanza *b)
{
	return memcmp(&a->quorum, &b->quorum, sizeof a->quorum) == 0 &&
	       a->pins.item == b->pins.item && a->capath.item == b->capath.item &&
	       a->client_capath.item == b->client_capath.item &&
	       a->crlpath.item == b->crlpath.item &&
	       a->client_crlpath.item == b->client_crlpath.item &&
	       a->require_client_cert == b->require_client_cert &&
	       a->min_version == b->min_version && a->ciphers.item == b->ciphers.item &&
	       a->key_exchange.item == b->key_exchange.item;
}

/* A stanza inherits from the top level alone, so ours could switch off another's pins. */
static bool check_overrides(const struct config *config, const struct stanza *new,
                            struct error *error)
{
	for (const struct stanza *old = config->stanzas;
	     old < config->stanzas + config->stanza_count; old++)
		if (overrides(new, old) && !trusts_alike(new, old))
			return fail_at(error, old->place,
			               "the new stanza would override this one and lose its "
			               "settings; add the "
			               "identity with no selector, and name its file in a stanza "
			               "of your own");
	return true;
}

static bool drop_in_loads(const struct file *drop_in, struct error *error)
{
	AUTO_CLOSE int directory = file_open(DROP_INS, FILE_POLICY, error);
	AUTO(config_s) config = directory < 0 ? NULL : state_read(NULL, drop_in, error);

	for (size_t i = 0; config && i < config->stanza_count; i++)
		if (strcmp(config->stanzas[i].place.file, drop_in->path) == 0)
			return check_overrides(config, &config->stanzas[i], error);
	return config;
}

/* A renewal does not depend on the rest of the policy: a fault there must not let it expire. */
static int try_as_decorator(const void *drop_in)
{
	struct identity identity = { .certpath = NEW_PAIR, .privkeypath = NEW_PAIR };
	AUTO_KEY key = { 0 };
	struct error error;

	if (become_decorator(&error) && identity_read(&identity, &key, &error) &&
	    (!drop_in || drop_in_loads(drop_in, &error)))
		return EXIT_OK;
	return (int)refuse(EXIT_SETUP, "nothing was changed: %s", error.text);
}

static bool commit(const char *from, const char *to, const char *directory, struct error *error)
{
	AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return (fd >= 0 && rename(from, to) == 0 && fsync(fd) == 0) || fail_on(to, error);
}

static enum exit_code replace_files(struct order *order, const struct key *key)
{
	const struct file *drop_in = &order->drop_in;
	struct error error;

	if ((!order->renew && !compose_drop_in(order, &error)) || !write_pair(key, &error) ||
	    (drop_in->data &&
	     (!make_directory(DROP_INS, &error) ||
	      !write_file(NEW_DROP_IN, drop_in->data, drop_in->size, (gid_t)-1, 0644, &error))))
		return refuse_with(&error);
	int result = in_child(try_as_decorator, drop_in->data ? drop_in : NULL);
	if (result < 0)
		return refuse(EXIT_OTHER, "nothing was changed: the trial of the new files failed");
	if (result != EXIT_OK)
		return (enum exit_code)result;

	/* The pair goes first, so that no stanza ever names a file that is missing. */
	if (!commit(NEW_PAIR, order->pair_path, IDENTITIES, &error) ||
	    (drop_in->data && !commit(NEW_DROP_IN, drop_in->path, DROP_INS, &error)))
		return refuse_with(&error);
	printf("Installed %s, valid until %s.\n", order->pair_path,
	       date_of(certificate_time(X509_get0_notAfter(sk_X509_value(key->chain, 0)))).text);
	if (drop_in->data)
		printf("Wrote %s:\n%s", drop_in->path, drop_in->data + strlen(HEADING));
	return EXIT_OK;
}

static enum exit_code install(struct order *order)
{
	AUTO_KEY key = { 0 };
	struct error error;

	if (!check_order(order, &error) || !read_originals(order, &key, &error) ||
	    !make_directory(CONFIG_DIRECTORY, &error) || !make_directory(KEYS, &error) ||
	    !make_directory(IDENTITIES, &error))
		return refuse_with(&error);
	/* Not a lock on the directory, which any user could hold for ever. */
	AUTO_CLOSE int lock =
		open(IDENTITIES "/.lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (lock < 0 || flock(lock, LOCK_EX) < 0)
		return refuse(EXIT_OTHER, "cannot lock " IDENTITIES ": %m");
	enum exit_code code = replace_files(order, &key);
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
