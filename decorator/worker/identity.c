/* Our own certificates, each with a stand-in for the key that the keeper holds. */
#include "decorator/worker/worker.h"

struct own {
	X509 *leaf;
	certificates *intermediates;
	EVP_PKEY *key;
	int64_t expires;
};

static void own_free(void *pointer)
{
	struct own *own = pointer;

	X509_free(own->leaf);
	certificates_free(own->intermediates);
	EVP_PKEY_free(own->key);
	free(own);
}

static const struct own *fetch_own(uint32_t number, struct error *error)
{
	struct message question = ask_begin(ASK_CHAIN), answer;

	put_u32(&question, number);
	struct own *own = cache_get(&question);
	if (own || !ask(&question, &answer, error))
		return own;

	own = calloc(1, sizeof *own);
	if (!own) {
		fail_memory(error);
		return NULL;
	}
	own->intermediates = get_certificates(&answer);
	own->leaf = sk_X509_shift(own->intermediates);
	own->key = own->leaf ? provider_key(X509_get0_pubkey(own->leaf), number) : NULL;
	if (!own->key) {
		own_free(own);
		error_set(error, TLSSEP_STATUS_IDENTITY, "cannot use our certificate: %s",
		          openssl_cause());
		return NULL;
	}
	own->expires = certificate_time(X509_get0_notAfter(own->leaf));
	return cache_put(&question, own, own_free, error) ? own : NULL;
}

static struct message which_keys(enum role role, const char *host, const char *name, bool strict)
{
	struct message question = ask_begin(ASK_IDENTITIES);

	put_u32(&question, role);
	put_string(&question, host && *host ? host : NULL);
	put_string(&question, name);
	put_u32(&question, strict);
	return question;
}

bool identity_check(const char *name, struct error *error)
{
	struct message question = which_keys(ROLE_SERVER, NULL, name, true), answer;

	return ask(&question, &answer, error);
}

static bool fetch_keys(const struct handshake *handshake, struct message *ret, struct error *error)
{
	const char *host =
		handshake->role == ROLE_SERVER ? handshake->server_name : handshake->host.name;
	struct message question = which_keys(handshake->role, host, handshake->identity, false);

	return ask_cached(&question, ret, error);
}

/* A server always presents one, and by then knows the SNI. */
bool identity_exists(const struct handshake *handshake, struct error *error)
{
	return handshake->role == ROLE_SERVER ||
	       fetch_keys(handshake, &(struct message){ 0 }, error);
}

/* OpenSSL calls this when a server has read the hello, or a client has been asked to prove itself.
 */
int identity_present(SSL *ssl, void *unused)
{
	struct connection *connection = SSL_get_app_data(ssl);
	struct handshake *handshake = connection->handshake;
	struct message numbers;

	(void)unused;
	if (!handshake || !fetch_keys(handshake, &numbers, &handshake->error))
		return 0;
	connection->unconfirmed =
		handshake->role == ROLE_CLIENT && SSL_version(ssl) >= TLS1_3_VERSION;

	SSL_certs_clear(ssl);
	while (numbers.at < numbers.size) {
		const struct own *own = fetch_own(get_u32(&numbers), &handshake->error);

		if (!own)
			return 0;
		if (!SSL_use_cert_and_key(ssl, own->leaf, own->key, own->intermediates, 1))
			return fail(&handshake->error, TLSSEP_STATUS_IDENTITY,
			            "cannot use our certificate for %s: %s",
			            label_of(X509_get_subject_name(own->leaf)).text,
			            openssl_cause());
		handshake->expires = MIN(handshake->expires, own->expires);
	}
	return 1;
}
