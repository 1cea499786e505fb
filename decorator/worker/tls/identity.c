/* Our own certificates, each with a stand-in for the key that the keeper holds. */
#include "decorator/worker/worker.h"

void own_release(struct own *own)
{
	X509_free(own->leaf);
	certificates_free(own->intermediates);
	EVP_PKEY_free(own->key);
}

static void own_free(void *own)
{
	own_release(own);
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
	struct message question =
		which_keys(handshake->role, ask_host(host), handshake->identity, false);

	return ask_cached(&question, ret, error) ||
	       (ask_again(error) && fetch_keys(handshake, ret, error));
}

/* A server always presents one, and by then knows the SNI. */
bool identity_exists(const struct handshake *handshake, struct error *error)
{
	return handshake->role == ROLE_SERVER ||
	       fetch_keys(handshake, &(struct message){ 0 }, error);
}

static bool present(SSL *ssl, struct handshake *handshake, const struct own *own)
{
	handshake->expires =
		MIN(handshake->expires, certificate_time(X509_get0_notAfter(own->leaf)));
	return SSL_use_cert_and_key(ssl, own->leaf, own->key, own->intermediates, 1) ||
	       fail(&handshake->error, TLSSEP_STATUS_IDENTITY,
	            "cannot use our certificate for %s: %s",
	            label_of(X509_get_subject_name(own->leaf)).text, openssl_cause());
}

/* OpenSSL calls this when a server has read the hello, or a client is asked to prove itself. */
int identity_present(SSL *ssl, void *unused)
{
	struct connection *connection = SSL_get_app_data(ssl);
	struct handshake *handshake = connection->handshake;
	struct message keys;

	(void)unused;
	if (!handshake)
		return 0;
	connection->unconfirmed =
		handshake->role == ROLE_CLIENT && SSL_version(ssl) >= TLS1_3_VERSION;
	SSL_certs_clear(ssl);
	if (handshake->supplied && handshake->supplied->own.key)
		return present(ssl, handshake, &handshake->supplied->own);

	if (!fetch_keys(handshake, &keys, &handshake->error))
		return 0;
	for (size_t i = 0; i < IDENTITIES_MAX && keys.at < keys.size; i++) {
		uint32_t key = get_u32(&keys), staple_source = get_u32(&keys);
		const struct own *own = fetch_own(key, &handshake->error);

		if (!own || !present(ssl, handshake, own))
			return 0;
		handshake->offers[i] = (struct offer){ own->leaf, key, staple_source };
	}
	return 1;
}

int identity_send_staple(SSL *ssl, struct handshake *handshake)
{
	const struct offer *offer = handshake->offers, *end = offer + IDENTITIES_MAX;
	struct message question = ask_begin(ASK_STAPLE), answer;

	while (offer < end && (!offer->leaf || offer->leaf != SSL_get_certificate(ssl)))
		offer++;
	if (offer == end || offer->staple_source == NO_SOURCE)
		return SSL_TLSEXT_ERR_NOACK;
	put_u32(&question, offer->key);
	put_u32(&question, offer->staple_source);
	if (!ask_cached(&question, &answer, &handshake->error))
		return SSL_TLSEXT_ERR_ALERT_FATAL;
	int64_t seconds = (int64_t)MIN(get_u64(&answer), (uint64_t)time(NULL) + 3600) - time(NULL);
	cache_limit(&question, seconds > 1 ? deadline_in((seconds - 1) * 1000) : 0);

	struct message staple = get_bytes(&answer);
	uint8_t *copy = staple.size ? OPENSSL_memdup(staple.data, staple.size) : NULL;
	if (!copy)
		return SSL_TLSEXT_ERR_NOACK;
	SSL_set_tlsext_status_ocsp_resp(ssl, copy, (long)staple.size);
	return SSL_TLSEXT_ERR_OK;
}
