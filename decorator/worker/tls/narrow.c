#include "decorator/worker/tls/narrow.h"

#include <openssl/err.h>
#include <string.h>

#define GROUPS_MAX 64

/* A list in OpenSSL's spelling. */
struct list {
	char text[4096];
};

bool suites_prepare(struct error *error)
{
	SSL_CTX *spare = suites_context(error);

	if (!spare)
		return false;
	suites_keep_spare(spare);
	return suites_narrow(spare, &(struct narrowing){ 0 }, error);
}

static void append(struct list *list, const char *separator, const char *name)
{
	if (list->text[0])
		OPENSSL_strlcat(list->text, separator, sizeof list->text);
	OPENSSL_strlcat(list->text, name, sizeof list->text);
}

/* OpenSSL takes the suites of each version in a list of their own. */
struct offer {
	bool allows_dhe;
	struct list tls12, tls13;
};

static void offer_suite(struct offer *offer, const SSL_CIPHER *suite)
{
	if (!suite || !meets_floor(suite))
		return;
	int exchange = SSL_CIPHER_get_kx_nid(suite);

	if (exchange == NID_kx_any)
		append(&offer->tls13, ":", SSL_CIPHER_get_name(suite));
	else if (exchange != NID_kx_dhe || offer->allows_dhe)
		append(&offer->tls12, ":", SSL_CIPHER_get_name(suite));
}

static bool narrow_suites(SSL_CTX *tls, const struct narrowing *narrowing, bool allows_dhe)
{
	STACK_OF(SSL_CIPHER) *system = SSL_CTX_get_ciphers(tls);
	struct offer offer = { .allows_dhe = allows_dhe };
	struct message names = narrowing->ciphers;

	if (names.size == 0)
		for (int i = 0; i < sk_SSL_CIPHER_num(system); i++)
			offer_suite(&offer, sk_SSL_CIPHER_value(system, i));
	for (const char *name = get_string(&names); name; name = get_string(&names))
		offer_suite(&offer, find_suite(tls, name));

	/* A version with no suite left must not be negotiated. */
	long oldest = offer.tls12.text[0] ? TLS1_2_VERSION : TLS1_3_VERSION;
	long newest = offer.tls13.text[0] ? TLS1_3_VERSION : TLS1_2_VERSION;

	oldest = MAX(oldest, (long)narrowing->min_version);
	oldest = MAX(oldest, SSL_CTX_get_min_proto_version(tls));
	if (SSL_CTX_get_max_proto_version(tls) != 0)
		newest = MIN(newest, SSL_CTX_get_max_proto_version(tls));
	if (oldest > newest)
		return false;
	if (offer.tls12.text[0] && !SSL_CTX_set_cipher_list(tls, offer.tls12.text))
		return false;
	return SSL_CTX_set_ciphersuites(tls, offer.tls13.text) &&
	       SSL_CTX_set_min_proto_version(tls, oldest) &&
	       SSL_CTX_set_max_proto_version(tls, newest);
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

#if OPENSSL_VERSION_PREREQ(3, 5)

/*
 * Groups that are joined by ":" count as equally good, and a server takes whichever the client has
 * sent a key for. With "/" it takes the best that both have. A client sends a key for each group
 * that is marked "*": the best one and, for servers that have no ML-KEM, the best one without it.
 */
static void spell_groups(const struct groups *groups, struct list *ret)
{
	bool has_classic_key = false;

	for (size_t i = 0; i < groups->count; i++) {
		bool is_classic = !strstr(groups->name[i], "MLKEM");
		bool sends_key = i == 0 || (is_classic && !has_classic_key);

		append(ret, "/", sends_key ? "*" : "");
		append(ret, "", groups->name[i]);
		if (is_classic)
			has_classic_key = true;
	}
}

#else

static void spell_groups(const struct groups *groups, struct list *ret)
{
	for (size_t i = 0; i < groups->count; i++)
		append(ret, ":", groups->name[i]);
}

#endif

static bool narrow_groups(SSL_CTX *tls, struct message names)
{
	struct groups system = { .count = 0 }, wanted = { .count = 0 }, common = { .count = 0 };
	struct list list = { "" };

	if (!list_groups(tls, &system))
		return false;
	/* A group has several names. This finds the one by which OpenSSL lists it. */
	for (const char *name = get_string(&names); name; name = get_string(&names))
		if (!SSL_CTX_set1_groups_list(tls, name) || !list_groups(tls, &wanted))
			return false;
	for (size_t i = 0; i < wanted.count; i++)
		if (has_group(&system, wanted.name[i]))
			common.name[common.count++] = wanted.name[i];
	spell_groups(&common, &list);
	return common.count > 0 && SSL_CTX_set1_groups_list(tls, list.text);
}

static bool narrow(SSL_CTX *tls, const struct narrowing *narrowing, bool allows_dhe,
                   struct error *error)
{
	SSL_CTX_set_security_level(tls, MAX(SSL_CTX_get_security_level(tls), 2));
	if (!narrow_suites(tls, narrowing, allows_dhe))
		return fail(
			error, TLSSEP_STATUS_CONFIG,
			"ciphers and min_version leave no suite that the system's policy allows");
	if (narrowing->groups.size > 0 && !narrow_groups(tls, narrowing->groups))
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "key_exchange leaves no group that the system's policy allows");
	return true;
}

/* A TLS 1.2 server may choose any group for DHE, which would evade key_exchange. */
bool suites_narrow(SSL_CTX *tls, const struct narrowing *narrowing, struct error *error)
{
	return narrow(tls, narrowing, narrowing->groups.size == 0, error);
}

/* The keeper signs no DHE parameters, since they have room for almost any other message. */
bool suites_narrow_for_server(SSL_CTX *tls, const struct narrowing *narrowing, struct error *error)
{
	return narrow(tls, narrowing, false, error);
}
