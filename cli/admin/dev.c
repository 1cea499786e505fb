/* tlssep dev: writes a throw-away CA, two identities and a configuration that uses them. */
#include "cli/admin/text.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/stat.h>

#define LIFETIME_DAYS 365
#define BACKDATING_SECONDS 3600 /* for a peer whose clock is behind */

enum output { CA, SERVER_CERT, SERVER_KEY, CLIENT_CERT, CLIENT_KEY, CONFIG, FILE_COUNT };

static const struct {
	const char *name;
	mode_t mode;
} files[FILE_COUNT] = {
	[CA] = { "ca.pem", 0644 },
	[SERVER_CERT] = { "localhost.pem", 0644 },
	[SERVER_KEY] = { "localhost.key", 0600 },
	[CLIENT_CERT] = { "client.pem", 0644 },
	[CLIENT_KEY] = { "client.key", 0600 },
	[CONFIG] = { "tlssep.cfg", 0644 },
};

static const struct {
	const char *name;
	enum output file;
} settings[] = {
	{ "capath", CA },
	{ "certpath", SERVER_CERT },
	{ "privkeypath", SERVER_KEY },
	{ "client_capath", CA },
	{ "client_certpath", CLIENT_CERT },
	{ "client_privkeypath", CLIENT_KEY },
};

struct party {
	EVP_PKEY *key;
	X509 *certificate;
};

static void party_done(struct party *party)
{
	EVP_PKEY_free(party->key);
	X509_free(party->certificate);
}

#define AUTO_PARTY __attribute__((cleanup(party_done))) struct party

static bool extend(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	X509V3_CTX context = { 0 };

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	bool ok = extension && X509_add_ext(certificate, extension, -1);
	X509_EXTENSION_free(extension);
	return ok;
}

/* Makes a key and the part of its certificate that a CA and a leaf have in common. */
static bool begin(struct party *ret, const char *common_name)
{
	X509 *certificate = X509_new();
	X509_NAME *subject = X509_NAME_new();
	uint64_t serial;

	ret->certificate = certificate;
	ret->key = EVP_EC_gen("P-256");
	bool ok = certificate && subject && ret->key &&
	          RAND_bytes((unsigned char *)&serial, sizeof serial) == 1 &&
	          X509_set_version(certificate, X509_VERSION_3) &&
	          ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
	          X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_ASC,
	                                     (const unsigned char *)common_name, -1, -1, 0) &&
	          X509_set_subject_name(certificate, subject) &&
	          X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATING_SECONDS) &&
	          X509_time_adj_ex(X509_getm_notAfter(certificate), LIFETIME_DAYS, 0, NULL) &&
	          X509_set_pubkey(certificate, ret->key) &&
	          extend(certificate, NULL, NID_subject_key_identifier, "hash");
	X509_NAME_free(subject);
	return ok;
}

static bool issue(X509 *certificate, const struct party *ca, FILE *out)
{
	return X509_set_issuer_name(certificate, X509_get_subject_name(ca->certificate)) &&
	       X509_sign(certificate, ca->key, EVP_sha256()) > 0 &&
	       PEM_write_X509(out, certificate);
}

static bool make_ca(struct party *ret, FILE *out)
{
	char name[64];
	uint32_t tag;

	/* Browsers and hashed directories tell CAs apart by name. */
	if (RAND_bytes((unsigned char *)&tag, sizeof tag) != 1)
		return false;
	snprintf(name, sizeof name, "tlssep development CA %08x", tag);
	return begin(ret, name) &&
	       extend(ret->certificate, NULL, NID_basic_constraints,
	              "critical,CA:TRUE,pathlen:0") &&
	       extend(ret->certificate, NULL, NID_key_usage, "critical,keyCertSign") &&
	       issue(ret->certificate, ret, out);
}

static bool make_leaf(const struct party *ca, const char *common_name, const char *names,
                      const char *purpose, FILE *certificate_out, FILE *key_out)
{
	AUTO_PARTY leaf = { 0 };

	return begin(&leaf, common_name) &&
	       extend(leaf.certificate, NULL, NID_basic_constraints, "critical,CA:FALSE") &&
	       extend(leaf.certificate, NULL, NID_key_usage, "critical,digitalSignature") &&
	       extend(leaf.certificate, NULL, NID_ext_key_usage, purpose) &&
	       extend(leaf.certificate, NULL, NID_subject_alt_name, names) &&
	       extend(leaf.certificate, ca->certificate, NID_authority_key_identifier, "keyid") &&
	       issue(leaf.certificate, ca, certificate_out) &&
	       PEM_write_PrivateKey(key_out, leaf.key, NULL, NULL, 0, NULL, NULL);
}

/* The CA's key is never stored, so whoever trusts ca.pem trusts these two identities alone. */
static enum exit_code write_identities(FILE *const out[FILE_COUNT])
{
	AUTO_PARTY ca = { 0 };

	if (make_ca(&ca, out[CA]) &&
	    make_leaf(&ca, "localhost", "DNS:localhost,IP:127.0.0.1,IP:::1", "serverAuth",
	              out[SERVER_CERT], out[SERVER_KEY]) &&
	    make_leaf(&ca, "client", "DNS:client", "clientAuth", out[CLIENT_CERT], out[CLIENT_KEY]))
		return EXIT_OK;
	return refuse(EXIT_OTHER, "cannot make certificates: %s",
	              ERR_error_string(ERR_get_error(), NULL));
}

static void write_config(FILE *out, const char *directory)
{
	fputs("# For development: name this file in TLSSEP_CONFIG.\n"
	      "verification = ( \"ca\" );\n",
	      out);
	for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
		char path[PATH_MAX + NAME_MAX];

		snprintf(path, sizeof path, "%s/%s", directory, files[settings[i].file].name);
		fprintf(out, "%s = ", settings[i].name);
		print_quoted(out, path);
		fputs(";\n", out);
	}
}

static FILE *create(int directory, enum output file)
{
	int fd = openat(directory, files[file].name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
	                files[file].mode);
	FILE *stream = fd < 0 ? NULL : fdopen(fd, "w");

	if (fd >= 0 && !stream) {
		close(fd);
		unlinkat(directory, files[file].name, 0);
	}
	return stream;
}

static enum exit_code fail_on(const char *path, enum output file)
{
	return refuse(EXIT_OTHER, "cannot create %s/%s: %s", path, files[file].name,
	              strerror(errno));
}

/* Writes all the files or none. */
static enum exit_code populate(int directory, const char *path)
{
	FILE *out[FILE_COUNT];
	enum output created = 0;

	for (; created < FILE_COUNT; created++) {
		out[created] = create(directory, created);
		if (!out[created])
			break;
	}
	enum exit_code code = created < FILE_COUNT ? fail_on(path, created) : write_identities(out);
	if (created == FILE_COUNT)
		write_config(out[CONFIG], path);

	for (enum output file = 0; file < created; file++) {
		bool failed = ferror(out[file]);
		if ((fclose(out[file]) != 0 || failed) && code == EXIT_OK)
			code = fail_on(path, file);
	}
	for (enum output file = 0; file < created && code != EXIT_OK; file++)
		unlinkat(directory, files[file].name, 0);
	return code;
}

/* The output is a shell script, so that it can be pasted or given to eval. */
static void print_use(const char *directory)
{
	printf("# Wrote ca.pem, localhost.pem and .key, client.pem and .key, and tlssep.cfg.\n"
	       "# They last %d days. Give curl or a browser ca.pem; for libtlssep programs:\n"
	       "export TLSSEP_CONFIG='",
	       LIFETIME_DAYS);
	for (const char *c = directory; *c; c++) {
		if (*c == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*c);
	}
	printf("/%s'\n", files[CONFIG].name);
}

enum exit_code run_dev(int argc, char **argv)
{
	static const struct option known[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
	char path[PATH_MAX];

	next_option(argc, argv, known);
	const char *name = only_argument(argc, argv);

	bool made = mkdir(name, 0755) == 0;
	if ((!made && errno != EEXIST) || !realpath(name, path))
		return refuse(EXIT_OTHER, "cannot create %s: %s", name, strerror(errno));

	enum exit_code code;
	int directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (directory < 0)
		return refuse(EXIT_OTHER, "cannot use %s: %s", path, strerror(errno));
	if (!is_plain_text(path))
		code = refuse(EXIT_USAGE, "%s has a control character, or is not UTF-8", path);
	else
		code = populate(directory, path);
	close(directory);

	if (code == EXIT_OK)
		print_use(path);
	else if (made)
		rmdir(path);
	return code;
}
