/*
 * Resumption. A resumed handshake verifies nothing, so each session is bound to all that its
 * verification depended on, and carries the result with the time when that ends. Servers keep no
 * state but the keeper's ticket keys, which belong to one context, and so to one user.
 */
#include "decorator/worker/worker.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <string.h>

#define SESSION_SECONDS 7200 /* from the full handshake, however often it is resumed */
#define BUCKETS 256
#define WAYS 4

/* A client's sessions, the newest first in each bucket. Each holds its own binding. */
static SSL_SESSION *kept[BUCKETS][WAYS];

static bool read_proof(SSL_SESSION *session, struct proof *ret)
{
	void *data;
	size_t size;

	if (!SSL_SESSION_get0_ticket_appdata(session, &data, &size) || size == 0)
		return false;
	struct message stored = MESSAGE(data, size);
	ret->expires = (int64_t)get_u64(&stored);
	ret->methods = get_u32(&stored);
	ret->peer_name = get_string(&stored);
	ret->chain = MESSAGE(stored.data + stored.at, stored.size - stored.at);
	return !stored.bad;
}

static void put_der(struct message *message, const X509 *certificate)
{
	int size = i2d_X509(certificate, NULL);
	uint8_t *place = size > 0 ? message_claim(message, (size_t)size) : NULL;

	message->bad |= !place || i2d_X509(certificate, &place) != size;
}

void put_peer_chain(struct message *message, const SSL *ssl)
{
	const certificates *chain = SSL_get_peer_cert_chain(ssl);

	/* On a server, OpenSSL leaves the leaf out of the chain. */
	if (SSL_is_server(ssl) && SSL_get0_peer_certificate(ssl))
		put_der(message, SSL_get0_peer_certificate(ssl));
	for (int i = 0; i < sk_X509_num(chain); i++)
		put_der(message, sk_X509_value(chain, i));
}

/* Later sessions of a connection are copies of its first, and so have the proof already. */
static bool attach_proof(const struct connection *connection, SSL_SESSION *session)
{
	static uint8_t buffer[FACTS_MAX];
	const struct handshake *handshake = connection->handshake;
	struct message proof = MESSAGE(buffer, sizeof buffer);

	if (read_proof(session, &(struct proof){ 0 }))
		return true;
	if (!handshake || SSL_session_reused(connection->ssl))
		return false;
	put_u64(&proof, (uint64_t)MIN(handshake->expires, time(NULL) + SESSION_SECONDS));
	put_u32(&proof, handshake->methods);
	put_string(&proof, handshake->peer_name);
	put_peer_chain(&proof, connection->ssl);
	return !proof.bad && SSL_SESSION_set1_ticket_appdata(session, buffer, proof.at);
}

bool session_proof(struct connection *connection, struct proof *ret)
{
	SSL_SESSION *session = SSL_get_session(connection->ssl);

	return attach_proof(connection, session) && read_proof(session, ret);
}

static bool still_holds(SSL_SESSION *session)
{
	struct proof proof;

	return read_proof(session, &proof) && time(NULL) < proof.expires;
}

/* A TLS 1.3 ticket is used once, so that an observer cannot link two connections by it. */
static bool offer_session(struct connection *connection)
{
	SSL_SESSION **bucket = kept[connection->binding[0] % BUCKETS];

	for (size_t way = 0; way < WAYS; way++) {
		unsigned size = 0;
		const uint8_t *binding =
			bucket[way] ? SSL_SESSION_get0_id_context(bucket[way], &size) : NULL;

		if (size != sizeof connection->binding ||
		    memcmp(binding, connection->binding, size) != 0 || !still_holds(bucket[way]))
			continue;
		/* OpenSSL spoils the session of a connection that ends badly, so lend it a copy. */
		SSL_SESSION *session =
			SSL_SESSION_get_protocol_version(bucket[way]) >= TLS1_3_VERSION
				? TAKE(bucket[way])
				: SSL_SESSION_dup(bucket[way]);
		bool offered = session && SSL_set_session(connection->ssl, session);
		SSL_SESSION_free(session);
		return offered;
	}
	return true;
}

bool session_bind(struct connection *connection)
{
	const struct handshake *handshake = connection->handshake;
	uint8_t buffer[2 * REQUEST_MAX];
	struct message bound = MESSAGE(buffer, sizeof buffer);

	put_u64(&bound, handshake->generation);
	put_u32(&bound, handshake->role);
	put_u32(&bound, (uint32_t)handshake->verify_mode);
	put_u32(&bound, handshake->server_port);
	put_string(&bound, handshake->host.name);
	put_string(&bound, handshake->expected_client);
	put_string(&bound, handshake->server_name);
	put_string(&bound, handshake->identity);
	put_u32(&bound, handshake->tls13_only);
	put_string(&bound, handshake->stored.text);
	if (handshake->supplied)
		put_raw(&bound, handshake->supplied->hash, sizeof handshake->supplied->hash);
	if (bound.bad || !SHA256(buffer, bound.at, connection->binding) ||
	    !SSL_set_session_id_context(connection->ssl, connection->binding,
	                                sizeof connection->binding))
		return false;

	/* With no port, a client cannot tell one server of a name from another. */
	connection->resumable = handshake->role == ROLE_CLIENT && handshake->server_port != 0 &&
	                        !handshake->explanation && !handshake->first_use;
	return !connection->resumable || offer_session(connection);
}

static int keep_session(SSL *ssl, SSL_SESSION *session)
{
	struct connection *connection = SSL_get_app_data(ssl);
	SSL_SESSION **bucket = kept[connection->binding[0] % BUCKETS];
	size_t vacant = 0;

	/* A server issues tickets only once it has accepted us. */
	connection->unconfirmed = false;
	if (!connection->resumable || !attach_proof(connection, session))
		return 0;
	while (vacant < WAYS - 1 && bucket[vacant])
		vacant++;
	SSL_SESSION_free(bucket[vacant]);
	for (; vacant > 0; vacant--)
		bucket[vacant] = bucket[vacant - 1];
	bucket[0] = SSL_SESSION_dup(session);
	return 0;
}

static int fill_ticket(SSL *ssl, void *unused)
{
	(void)unused;
	return attach_proof(SSL_get_app_data(ssl), SSL_get_session(ssl));
}

static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const uint8_t *key_name,
                                      size_t key_name_size, SSL_TICKET_STATUS status, void *unused)
{
	bool opened = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;

	(void)ssl, (void)key_name, (void)key_name_size, (void)unused;
	if (!opened || !still_holds(session))
		return SSL_TICKET_RETURN_IGNORE_RENEW;
	return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

/* Returns 1 for the current key, 2 to have the ticket renewed, 0 for no such key, or -1. */
static int choose_ticket_key(SSL *ssl, uint8_t *name, uint8_t *iv, EVP_CIPHER_CTX *cipher,
                             EVP_MAC_CTX *mac, int sealing)
{
	const struct ticket_key *keys = keeper_state.ticket_keys, *key = keys;
	OSSL_PARAM digest[] = { OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
		                OSSL_PARAM_END };

	if (sealing) {
		memcpy(name, key->name, sizeof key->name);
		if (RAND_bytes(iv, EVP_MAX_IV_LENGTH) != 1)
			return -1;
	}
	while (memcmp(name, key->name, sizeof key->name) != 0)
		if (++key == keys + COUNT(keeper_state.ticket_keys))
			return 0;
	if (!EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key->cipher, iv, sealing) ||
	    !EVP_MAC_init(mac, key->mac, sizeof key->mac, digest))
		return -1;
	return !sealing && (key != keys || SSL_version(ssl) >= TLS1_3_VERSION) ? 2 : 1;
}

bool session_issue(SSL *ssl)
{
	return !SSL_is_server(ssl) || SSL_version(ssl) < TLS1_3_VERSION ||
	       (SSL_new_session_ticket(ssl) && SSL_do_handshake(ssl) == 1);
}

void session_configure(SSL_CTX *tls)
{
	SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
	SSL_CTX_set_timeout(tls, SESSION_SECONDS);
	SSL_CTX_set_max_early_data(tls, 0);
	SSL_CTX_set_num_tickets(tls, 0); /* In TLS 1.3, see session_issue(). */
	SSL_CTX_sess_set_new_cb(tls, keep_session);
	SSL_CTX_set_session_ticket_cb(tls, fill_ticket, judge_ticket, NULL);
	SSL_CTX_set_tlsext_ticket_key_evp_cb(tls, choose_ticket_key);
}
