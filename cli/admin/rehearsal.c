#include "cli/admin/rehearsal.h"

#include "decorator/worker/tls/narrow.h"

#include <openssl/err.h>

#define FLIGHTS_MAX 64 /* A long chain takes several turns through the pair's buffers. */

static SSL_CTX *context_for(const struct stanza *stanza, enum role role, struct error *error)
{
	static uint8_t buffer[64 * 1024];
	struct message room = MESSAGE(buffer, sizeof buffer);
	struct narrowing narrowing = narrowing_of(stanza, &room);
	AUTO(SSL_CTX) tls = suites_context(error);

	if (!tls)
		return NULL;
	if (role == ROLE_SERVER && !suites_narrow_for_server(tls, &narrowing, error))
		return NULL;
	if (role == ROLE_CLIENT && !suites_narrow(tls, &narrowing, error))
		return NULL;
	return TAKE(tls);
}

bool rehearse_suites(const struct stanza *stanza, struct error *error)
{
	AUTO(SSL_CTX) tls = context_for(stanza, ROLE_CLIENT, error);

	return tls;
}

/* The rehearsal is about our own key, and other checks judge its chain. */
static int accept_any_chain(X509_STORE_CTX *verification, void *unused)
{
	(void)verification, (void)unused;
	return 1;
}

static bool shake_hands(SSL_CTX *tls)
{
	AUTO(SSL) client = SSL_new(tls);
	AUTO(SSL) server = SSL_new(tls);
	BIO *near, *far;

	if (!client || !server || !BIO_new_bio_pair(&near, 0, &far, 0))
		return false;
	SSL_set_bio(client, near, near);
	SSL_set_bio(server, far, far);
	for (int i = 0; i < FLIGHTS_MAX && !ERR_peek_error(); i++) {
		int connected = SSL_connect(client);

		if (SSL_accept(server) == 1 && connected == 1)
			return true;
	}
	return false;
}

bool rehearse_identity(const struct stanza *stanza, struct credential *credential, enum role role,
                       struct error *error)
{
	/* A client's key does not depend on the suites, which the server's key must fit. */
	const struct stanza floor = { .min_version = stanza->min_version };
	AUTO(SSL_CTX) tls = context_for(role == ROLE_SERVER ? stanza : &floor, role, error);

	/* rehearse_suites() reports this, unless it is only a server that has no suite left. */
	if (!tls)
		return !rehearse_suites(stanza, &(struct error){ 0 });
	ERR_clear_error();
	bool usable = SSL_CTX_use_certificate(tls, leaf_of(credential)) == 1;
	for (int i = 1; usable && i < sk_X509_num(credential->chain); i++)
		usable = SSL_CTX_add1_chain_cert(tls, sk_X509_value(credential->chain, i)) == 1;

	if (usable && credential->hardware) {
		struct signing trial = { is_eddsa(credential->private) ? NULL : "SHA256", false,
			                 MESSAGE("tlssep check", sizeof "tlssep check") };
		struct signature signature;

		return credential_sign(credential, &trial, &signature, error);
	}
	SSL_CTX_set_verify(tls, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
	SSL_CTX_set_cert_verify_callback(tls, accept_any_chain, NULL);
	SSL_CTX_set_num_tickets(tls, 0);
	if (!usable || SSL_CTX_use_PrivateKey(tls, credential->private) != 1 || !shake_hands(tls))
		return fail(error, TLSSEP_STATUS_IDENTITY, "%s", openssl_cause());
	return true;
}
