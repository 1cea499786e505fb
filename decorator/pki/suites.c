#include "decorator/pki/suites.h"

#include "channel/codec.h"

#include <string.h>

static SSL_CTX *spare;

SSL_CTX *suites_context(struct error *error)
{
	if (spare)
		return TAKE(spare);
	SSL_CTX *tls = SSL_CTX_new(TLS_method());

	if (!tls)
		error_set(error, TLSSEP_STATUS_SYSTEM, "cannot start OpenSSL: %s", openssl_cause());
	return tls;
}

void suites_keep_spare(SSL_CTX *tls)
{
	spare = tls;
}

/* TLS 1.3's suites say "any" for both the exchange and the proof. */
bool meets_floor(const SSL_CIPHER *suite)
{
	int exchange = SSL_CIPHER_get_kx_nid(suite), proof = SSL_CIPHER_get_auth_nid(suite);

	if (!SSL_CIPHER_is_aead(suite) || strstr(SSL_CIPHER_get_name(suite), "CCM8"))
		return false;
	if (exchange != NID_kx_ecdhe && exchange != NID_kx_dhe && exchange != NID_kx_any)
		return false;
	return proof == NID_auth_ecdsa || proof == NID_auth_rsa || proof == NID_auth_any;
}

static bool is_named(const SSL_CIPHER *suite, const char *name)
{
	return strcasecmp(SSL_CIPHER_get_name(suite), name) == 0 ||
	       strcasecmp(SSL_CIPHER_standard_name(suite) ?: "", name) == 0;
}

const SSL_CIPHER *find_suite(const SSL_CTX *tls, const char *name)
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

	if (all)
		return all;
	all = suites_context(error);
	if (!all)
		return NULL;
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
