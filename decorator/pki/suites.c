#include "decorator/pki/suites.h"

#include "channel/codec.h"

#include <openssl/decoder.h>
#include <openssl/err.h>
#include <string.h>

#define GROUPS_MAX 64

/* A list in OpenSSL's spelling. */
struct list {
	char text[4096];
};

static SSL_CTX *spare;

SSL_CTX *suites_context(struct error *error)
{
	SSL_CTX *tls = TAKE(spare) ?: SSL_CTX_new(TLS_method());

	if (!tls)
		error_set(error, TLSSEP_STATUS_SYSTEM, "cannot start OpenSSL: %s", openssl_cause());
	return tls;
}

/* OpenSSL lists its decoders at their first use, which the keeper and each worker would repeat. */
static void list_decoders(void)
{
	EVP_PKEY *none = NULL;

	OSSL_DECODER_CTX_free(
		OSSL_DECODER_CTX_new_for_pkey(&none, "DER", NULL, "EC", 0, NULL, NULL));
}

bool suites_prepare(struct error *error)
{
	spare = suites_context(error);
	list_decoders();
	return spare && suites_narrow(spare, &(struct narrowing){ 0 }, error);
}

static void append(struct list *list, const char *name)
{
	if (list->text[0])
		OPENSSL_strlcat(list->text, ":", sizeof list->text);
	OPENSSL_strlcat(list->text, name, sizeof list->text);
}

/* AEAD, with forward secrecy, and authenticated by a certificate. TLS 1.3's suites say "any". */
static bool meets_floor(const SSL_CIPHER *suite)
{
	int exchange = SSL_CIPHER_get_kx_nid(suite), proof = SSL_CIPHER_get_auth_nid(suite);

	return SSL_CIPHER_is_aead(suite) && !strstr(SSL_CIPHER_get_name(suite), "CCM8") &&
	       (exchange == NID_kx_ecdhe || exchange == NID_kx_dhe || exchange == NID_kx_any) &&
	       (proof == NID_auth_ecdsa || proof == NID_auth_rsa || proof == NID_auth_any);
}

static bool is_named(const SSL_CIPHER *suite, const char *name)
{
	return strcasecmp(SSL_CIPHER_get_name(suite), name) == 0 ||
	       strcasecmp(SSL_CIPHER_standard_name(suite) ?: "", name) == 0;
}

static const SSL_CIPHER *find_suite(const SSL_CTX *tls, const char *name)
{
	STACK_OF(SSL_CIPHER) *suites = SSL_CTX_get_ciphers(tls);

	for (int i = 0; i < sk_SSL_CIPHER_num(suites); i++)
		if (is_named(sk_SSL_CIPHER_value(suites, i), name))
			return sk_SSL_CIPHER_value(suites, i);
	return NULL;
}

static bool check_stanza(SSL_CTX *all, const struct stanza *stanza, struct error *error)
{
	for (size_t i = 0; i < stanza->ciphers.count; i++) {
		const SSL_CIPHER *suite = find_suite(all, stanza->ciphers.item[i]);

		if (!suite || !meets_floor(suite))
			return fail_at(error, stanza->ciphers.place,
			               "\"%s\" is not the name of an AEAD cipher suite with "
			               "forward secrecy",
			               stanza->ciphers.item[i]);
	}
	for (size_t i = 0; i < stanza->key_exchange.count; i++) {
		const char *name = stanza->key_exchange.item[i];

		if (strpbrk(name, ":/*? ") || *name == '-' || !SSL_CTX_set1_groups_list(all, name))
			return fail_at(error, stanza->key_exchange.place,
			               "\"%s\" is not a key exchange group that OpenSSL knows",
			               name);
	}
	return true;
}

/* A context that knows every name, whatever the system's policy allows. It is kept for reloads. */
static SSL_CTX *dictionary(struct error *error)
{
	static SSL_CTX *all;

	if (all || !(all = suites_context(error)))
		return all;
	if (!SSL_CTX_set_cipher_list(all, "ALL") ||
	    !SSL_CTX_set_ciphersuites(all, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
	                                   "TLS_CHACHA20_POLY1305_SHA256:TLS_AES_128_CCM_SHA256")) {
		error_set(error, TLSSEP_STATUS_SYSTEM, "cannot list suites: %s", openssl_cause());
		SSL_CTX_free(TAKE(all));
	}
	return all;
}

bool suites_check(const struct stanza *stanza, struct error *error)
{
	if (stanza->ciphers.count == 0 && stanza->key_exchange.count == 0)
		return true;
	SSL_CTX *all = dictionary(error);
	return all && check_stanza(all, stanza, error);
}

struct narrowing narrowing_of(const struct stanza *stanza, struct message *room)
{
	struct narrowing narrowing = { .min_version = stanza->min_version };

	narrowing.ciphers = run_of_strings(room, stanza->ciphers.item, stanza->ciphers.count);
	narrowing.groups =
		run_of_strings(room, stanza->key_exchange.item, stanza->key_exchange.count);
	return narrowing;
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
