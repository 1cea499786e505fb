#include "decorator/worker/tls/identity.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/certificates.h"
#include "decorator/worker/tls/basis.h"
#include "decorator/worker/tls/failure.h"
#include "decorator/worker/tls/provider.h"
#include "decorator/worker/verify/names.h"

/* An identity of the keeper's, decoded. */
struct own {
	certificates *chain; /* the leaf first */
	EVP_PKEY *key;
	uint64_t names; /* from names_digest() */
};

static void own_free(void *pointer)
{
	struct own *own = pointer;

	certificates_free(own->chain);
	EVP_PKEY_free(own->key);
	free(own);
}

/* Found by the key's number. The keeper never gives one number to two keys or chains. */
DEFINE_CACHE(own_cache, MEGABYTES(128), own_free);

/* The result belongs to the cache. */
static const struct own *decode_own(struct offered_identity identity, struct error *error)
{
	struct own *own = cache_get(&own_cache, KEY_OF(identity.key));

	if (own)
		return own;
	own = calloc(1, sizeof *own);
	if (!own) {
		fail_memory(error);
		return NULL;
	}
	own->chain = get_certificates(&identity.chain);
	if (sk_X509_num(own->chain) > 0)
		own->key = provider_key(X509_get0_pubkey(sk_X509_value(own->chain, 0)), &identity);
	if (!own->key) {
		own_free(own);
		fail(error, TLSSEP_STATUS_IDENTITY, "cannot use our certificate: %s",
		     openssl_cause());
		return NULL;
	}
	own->names = names_digest(sk_X509_value(own->chain, 0));
	if (!cache_put(&own_cache, KEY_OF(identity.key), own, 4 * identity.chain.size, NEVER,
	               error))
		return NULL;
	return own;
}

static struct answer *ask_for_client(const struct identity_wish *wish,
                                     struct identities_answer *ret, struct error *error)
{
	struct identities_question question = { ROLE_CLIENT, wish->host, wish->name, false };

	return ask_identities(question, ret, error);
}

bool identities_fetch(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	struct identities_question question = { .role = ROLE_SERVER, .name = tls->wish.name };

	if (tls->wish.supplied || tls->wish.none)
		return true;
	answer_release(TAKE(handshake->identities_answer));
	if (handshake->server_name[0])
		question.host = handshake->server_name;
	if (handshake->verification.role == ROLE_SERVER)
		handshake->identities_answer =
			ask_identities(question, &handshake->identities, error);
	else
		handshake->identities_answer =
			ask_for_client(&tls->wish, &handshake->identities, error);

	if (!handshake->identities_answer)
		handshake->identities.count = 0;
	return handshake->identities_answer != NULL;
}

bool identity_check_wish(struct tls *tls, struct error *error)
{
	struct identities_answer identities;

	/* A name that the program gave must exist, whether or not the server asks for it. */
	if (tls->wish.name && !tls->wish.none)
		return identities_fetch(tls, error);
	if (!tls->wish.none)
		return true;

	/* If the keeper refuses the question, we could not have presented an identity anyway. */
	AUTO(answer_t) answer = ask_for_client(&tls->wish, &identities, error);
	if (answer && identities.count > 0)
		return fail(error, TLSSEP_STATUS_DENIED,
		            "the policy has a client identity for %s, and this connection may not "
		            "use it",
		            tls->wish.host);
	return true;
}

static bool present(struct tls *tls, const certificates *chain, EVP_PKEY *key, struct error *error)
{
	X509 *leaf = sk_X509_value(chain, 0);
	certificates *intermediates = sk_X509_dup(chain); /* borrows its certificates */

	if (!intermediates)
		return fail_memory(error);
	sk_X509_shift(intermediates);
	bool usable = SSL_use_cert_and_key(tls->ssl, leaf, key, intermediates, 1);
	sk_X509_free(intermediates);
	if (!usable)
		return fail(error, TLSSEP_STATUS_IDENTITY, "cannot use our certificate for %s: %s",
		            label_of(X509_get_subject_name(leaf)).text, openssl_cause());
	if (tls->handshake) {
		int64_t *expires = &tls->handshake->verification.expires;

		*expires = MIN(*expires, certificate_time(X509_get0_notAfter(leaf)));
	}
	return true;
}

/* After the handshake only a client presents an identity, and it uses the last that it was given.
 */
static void note_offer(struct tls *tls, size_t index, const struct own *own, uint32_t number)
{
	struct presented offer = { number, own->names };

	if (!tls->handshake) {
		tls->grounds.own = offer;
		return;
	}
	tls->handshake->offers[index] = offer;
	tls->handshake->leaves[index] = sk_X509_value(own->chain, 0);
}

/* How well an identity answers a server's request, from worst to best. */
enum fit { FIT_NONE, FIT_KEY, FIT_KEY_AND_ISSUER };

static enum fit fit_of(SSL *ssl, const struct own *own)
{
	int found = SSL_check_chain(ssl, sk_X509_value(own->chain, 0), own->key, own->chain);

	if (!(found & CERT_PKEY_SIGN))
		return FIT_NONE;
	if (SSL_version(ssl) < TLS1_3_VERSION && !(found & CERT_PKEY_CERT_TYPE))
		return FIT_NONE;
	return found & CERT_PKEY_ISSUER_NAME ? FIT_KEY_AND_ISSUER : FIT_KEY;
}

/*
 * OpenSSL chooses well among a server's identities. For a client it ignores the issuers that the
 * server names, and in TLS 1.2 it tries only the last identity. So a client gives it only the best.
 */
static bool present_all(struct tls *tls, const struct identities_answer *identities,
                        struct error *error)
{
	bool chooses = !SSL_is_server(tls->ssl) && identities->count > 1;
	enum fit best = FIT_NONE;

	for (size_t i = 0; i < identities->count; i++) {
		const struct own *own = decode_own(identities->item[i], error);

		if (!own)
			return false;
		enum fit fit = chooses ? fit_of(tls->ssl, own) : best;
		if (fit < best)
			continue;
		if (fit > best)
			SSL_certs_clear(tls->ssl);
		best = fit;
		if (!present(tls, own->chain, own->key, error))
			return false;
		note_offer(tls, i, own, identities->item[i].identity);
	}
	basis_note_identities(tls, identities);
	return true;
}

static bool present_wished(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	struct identities_answer identities;

	SSL_certs_clear(tls->ssl);
	if (tls->wish.none)
		return true;
	if (tls->wish.supplied)
		return present(tls, tls->wish.supplied->chain, tls->wish.supplied->key, error);
	if (!handshake) {
		AUTO(answer_t) answer = ask_for_client(&tls->wish, &identities, error);

		return answer && present_all(tls, &identities, error);
	}
	if (!handshake->identities_answer && !identities_fetch(tls, error))
		return false;
	return present_all(tls, &handshake->identities, error);
}

/* OpenSSL calls this when a server has read the hello, or a client is asked to prove itself. */
int identity_present(SSL *ssl, void *unused)
{
	struct tls *tls = tls_of(ssl);
	struct error error;

	(void)unused;
	/* A request after the handshake arrives in SSL_read(). It is tried again in a task. */
	if (!task_current())
		return -1;
	if (!SSL_is_server(ssl))
		tls->may_be_refused = SSL_version(ssl) >= TLS1_3_VERSION;
	if (tls->handshake)
		tls->handshake->certificate_requested = !SSL_is_server(ssl);
	else
		tls->asked_late = true;

	if (present_wished(tls, &error))
		return 1;
	note_callback_failure(&error);
	return 0;
}

int identity_send_staple(SSL *ssl)
{
	const struct handshake *handshake = tls_of(ssl)->handshake;

	for (size_t i = 0; i < handshake->identities.count; i++) {
		struct message staple = handshake->identities.item[i].staple;

		if (staple.size == 0 || handshake->leaves[i] != SSL_get_certificate(ssl))
			continue;
		uint8_t *copy = OPENSSL_memdup(staple.data, staple.size);
		if (!copy)
			break;
		SSL_set_tlsext_status_ocsp_resp(ssl, copy, (long)staple.size);
		return SSL_TLSEXT_ERR_OK;
	}
	return SSL_TLSEXT_ERR_NOACK;
}
