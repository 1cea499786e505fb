#include "decorator/worker/tls/narrow.h"

#include <openssl/decoder.h>
#include <openssl/err.h>
#include <string.h>

#define GROUPS_MAX 64

/* A list in OpenSSL's spelling. */
struct list {
	char text[4096];
};

/* OpenSSL lists its decoders at their first use, which the keeper and each worker would repeat. */
static void list_decoders(void)
{
	EVP_PKEY *none = NULL;

	OSSL_DECODER_CTX_free(
		OSSL_DECODER_CTX_new_for_pkey(&none, "DER", NULL, "EC", 0, NULL, NULL));
}

bool suites_prepare(struct error *error)
{
	SSL_CTX *spare = suites_context(error);

	suites_keep_spare(spare);
	list_decoders();
	return spare && suites_narrow(spare, &(struct narrowing){ 0 }, error);
}

static void append(struct list *list, const char *name)
{
	if (list->text[0])
		OPENSSL_strlcat(list->text, ":", sizeof list->text);
	OPENSSL_strlcat(list->text, name, sizeof list->text);
}

/* Finite-field Diffie-Hellman in TLS 1.2 uses no named group, so it would evade key_exchange. */
static void offer(const SSL_CIPHER *suite, bool named_groups, struct list *old, struct list *new)
{
	if (!suite || !meets_floor(suite) ||
	    (named_groups && SSL_CIPHER_get_kx_nid(suite) == NID_kx_dhe))
		return;
	append(SSL_CIPHER_get_kx_nid(suite) == NID_kx_any ? new : old, SSL_CIPHER_get_name(suite));
}

static bool narrow_suites(SSL_CTX *tls, long min_version, struct message names, bool named_groups)
{
	STACK_OF(SSL_CIPHER) *system = SSL_CTX_get_ciphers(tls);
	struct list old = { "" }, new = { "" };
	long max_version = SSL_CTX_get_max_proto_version(tls) ?: TLS1_3_VERSION;

	for (int i = 0; names.size == 0 && i < sk_SSL_CIPHER_num(system); i++)
		offer(sk_SSL_CIPHER_value(system, i), named_groups, &old, &new);
	for (const char *name; (name = get_string(&names));)
		offer(find_suite(tls, name), named_groups, &old, &new);

	/* A version with no suite left must not be negotiated. */
	min_version = MAX(min_version, old.text[0] ? TLS1_2_VERSION : TLS1_3_VERSION);
	min_version = MAX(min_version, SSL_CTX_get_min_proto_version(tls));
	max_version = MIN(max_version, new.text[0] ? TLS1_3_VERSION : TLS1_2_VERSION);
	return min_version <= max_version && SSL_CTX_set_min_proto_version(tls, min_version) &&
	       SSL_CTX_set_max_proto_version(tls, max_version) &&
	       SSL_CTX_set_ciphersuites(tls, new.text) &&
	       (!old.text[0] || SSL_CTX_set_cipher_list(tls, old.text));
}

struct groups {
	const char *name[GROUPS_MAX];
	size_t count;
};

static bool has_group(const struct groups *groups, const char *name)
{
	for (size_t i = 0; i < groups->count; i++)
		if (strcmp(groups->name[i], name) == 0)
			return true;
	return false;
}

/* Refuses each group, so that the hello fails before it makes a key. */
static int note_group(const SSL *ssl, const SSL_CTX *tls, int operation, int bits, int nid,
                      void *other, void *argument)
{
	struct groups *groups = argument;
	const uint8_t *id = other;

	(void)tls, (void)bits, (void)nid;
	if (operation != SSL_SECOP_CURVE_SUPPORTED)
		return 1;
	const char *name = SSL_group_to_name((SSL *)ssl, TLSEXT_nid_unknown | id[0] << 8 | id[1]);
	if (name && groups->count < GROUPS_MAX && !has_group(groups, name))
		groups->name[groups->count++] = name;
	return 0;
}

/* OpenSSL has no call that lists a context's groups, so watch a client consider them. */
static bool list_groups(SSL_CTX *tls, struct groups *ret)
{
	AUTO(SSL) ssl = SSL_new(tls);
	BIO *nowhere = ssl ? BIO_new(BIO_s_null()) : NULL;

	if (!nowhere)
		return false;
	SSL_set_bio(ssl, nowhere, nowhere);
	SSL_set0_security_ex_data(ssl, ret);
	SSL_set_security_callback(ssl, note_group);
	SSL_connect(ssl);
	ERR_clear_error();
	return true;
}

static bool narrow_groups(SSL_CTX *tls, struct message names)
{
	struct groups system = { .count = 0 }, wanted = { .count = 0 };
	struct list common = { "" };

	if (!list_groups(tls, &system))
		return false;
	for (const char *name; (name = get_string(&names));)
		if (!SSL_CTX_set1_groups_list(tls, name) || !list_groups(tls, &wanted))
			return false;
	for (size_t i = 0; i < wanted.count; i++)
		if (has_group(&system, wanted.name[i]))
			append(&common, wanted.name[i]);
	return common.text[0] && SSL_CTX_set1_groups_list(tls, common.text);
}

bool suites_narrow(SSL_CTX *tls, const struct narrowing *narrowing, struct error *error)
{
	long min_version = (long)narrowing->min_version;
	struct message ciphers = narrowing->ciphers, groups = narrowing->groups;

	SSL_CTX_set_security_level(tls, MAX(SSL_CTX_get_security_level(tls), 2));
	if (!narrow_suites(tls, min_version, ciphers, groups.size > 0))
		return fail(
			error, TLSSEP_STATUS_CONFIG,
			"ciphers and min_version leave no suite that the system's policy allows");
	return groups.size == 0 || narrow_groups(tls, groups) ||
	       fail(error, TLSSEP_STATUS_CONFIG,
	            "key_exchange leaves no group that the system's policy allows");
}
