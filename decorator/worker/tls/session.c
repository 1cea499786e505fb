#include "decorator/worker/tls/session.h"

#include "decorator/worker/tls/identity.h"
#include "decorator/worker/verify/tlsa.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <string.h>

#define SESSION_SECONDS 7200 /* from the full handshake, however often it is resumed */
#define BUCKETS 256
#define WAYS 4

/* A client's sessions, the newest first in each bucket. Each holds its own binding. */
static SSL_SESSION *kept[BUCKETS][WAYS];

/* The chain follows these, to the end of the data. */
static void code_proof(struct codec codec, struct proof *proof)
{
	code_u64(codec, &proof->expires);
	code_u32(codec, &proof->methods);
	code_string(codec, &proof->peer_name);
	code_bool(codec, &proof->certificate_requested);
	code_raw(codec, &proof->keys, sizeof proof->keys);
	code_u32(codec, &proof->own.identity);
	code_u64(codec, &proof->own.names);
	code_bytes(codec, &proof->lineage);
}

static bool read_proof(SSL_SESSION *session, struct proof *ret)
{
	void *data;
	size_t size;

	if (!SSL_SESSION_get0_ticket_appdata(session, &data, &size) || size == 0)
		return false;
	struct message stored = MESSAGE(data, size);
	code_proof(DECODER(&stored), ret);
	ret->chain = MESSAGE(stored.data + stored.at, stored.size - stored.at);
	return !stored.bad;
}

static void put_der(struct message *message, const X509 *certificate)
{
	int size = i2d_X509(certificate, NULL);
	uint8_t *place = size > 0 ? message_claim(message, (size_t)size) : NULL;

	if (!place || i2d_X509(certificate, &place) != size)
		message->bad = true;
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

static struct key_numbers keys_of(const struct handshake *handshake)
{
	struct key_numbers keys = { { 0 } };

	for (size_t i = 0; i < handshake->identities.count; i++)
		keys.item[i] = handshake->identities.item[i].key;
	return keys;
}

static struct presented presented_by(const struct tls *tls)
{
	const struct handshake *handshake = tls->handshake;

	for (size_t i = 0; i < handshake->identities.count; i++)
		if (handshake->leaves[i] == SSL_get_certificate(tls->ssl))
			return handshake->offers[i];
	return (struct presented){ .identity = 0 };
}

/* Later sessions of a connection are copies of its first, and so have the proof already. */
static bool attach_proof(const struct tls *tls, SSL_SESSION *session)
{
	static uint8_t buffer[FACTS_MAX], lineage_buffer[FACTS_MAX];
	struct message lineage = MESSAGE(lineage_buffer, sizeof lineage_buffer);
	const struct handshake *handshake = tls->handshake;
	struct message stored = MESSAGE(buffer, sizeof buffer);

	if (read_proof(session, &(struct proof){ 0 }))
		return true;
	if (!handshake || SSL_session_reused(tls->ssl))
		return false;

	put_lineage(&lineage, SSL_SESSION_get0_peer(session), handshake->verification.chain);
	if (lineage.bad)
		return false;
	int64_t expires = MIN(handshake->verification.expires, time(NULL) + SESSION_SECONDS);
	struct proof proof = {
		.expires = (uint64_t)MAX(expires, 0),
		.methods = handshake->verification.methods,
		.peer_name = handshake->verification.peer_name,
		.certificate_requested = handshake->certificate_requested,
		.keys = keys_of(handshake),
		.own = presented_by(tls),
		.lineage = message_view(&lineage),
	};
	code_proof(ENCODER(&stored), &proof);
	put_peer_chain(&stored, tls->ssl);
	return !stored.bad && SSL_SESSION_set1_ticket_appdata(session, buffer, stored.at);
}

bool session_proof(struct tls *tls, struct proof *ret)
{
	SSL_SESSION *session = SSL_get_session(tls->ssl);

	return attach_proof(tls, session) && read_proof(session, ret);
}

static bool read_current_proof(SSL_SESSION *session, struct proof *ret)
{
	return read_proof(session, ret) && (uint64_t)time(NULL) < ret->expires;
}

static SSL_SESSION **bucket_of(const struct tls *tls)
{
	return kept[tls->binding[0] % BUCKETS];
}

/* Whether the session has this connection's binding, and has not ended. */
static bool fits(const struct tls *tls, SSL_SESSION *session, struct proof *ret)
{
	unsigned size;

	if (!session)
		return false;
	const uint8_t *binding = SSL_SESSION_get0_id_context(session, &size);
	return size == sizeof tls->binding && memcmp(binding, tls->binding, size) == 0 &&
	       read_current_proof(session, ret);
}

/* Finds where the session is held: the one that the application asked for, or else the newest. */
static SSL_SESSION **find_session(const struct tls *tls, struct proof *ret)
{
	SSL_SESSION **bucket = bucket_of(tls);

	if (fits(tls, tls->handshake->borrowed, ret))
		return &tls->handshake->borrowed;
	for (size_t way = 0; way < WAYS; way++)
		if (fits(tls, bucket[way], ret))
			return &bucket[way];
	return NULL;
}

/*
 * A client does not load its key until a server asks for it, so its identity cannot be part of the
 * binding. If the session's server did ask, we compare the identities here instead.
 */
static SSL_SESSION **find_usable_session(struct tls *tls)
{
	struct proof proof;
	SSL_SESSION **place = find_session(tls, &proof);

	if (!place || !proof.certificate_requested)
		return place;
	if (!identities_fetch(tls, &(struct error){ 0 }))
		return NULL;

	/* We may have waited, and another connection may have taken the session. */
	place = find_session(tls, &proof);
	struct key_numbers keys = keys_of(tls->handshake);
	if (place && proof.certificate_requested && memcmp(&keys, &proof.keys, sizeof keys) != 0)
		return NULL;
	return place;
}

static bool offer_session(struct tls *tls)
{
	SSL_SESSION **place = find_usable_session(tls);
	SSL_SESSION *session;

	if (!place)
		return true;
	/*
	 * A TLS 1.3 ticket is used once, so that an observer cannot link two connections by it. Of
	 * an older session we lend a copy, since OpenSSL spoils it if the connection ends badly.
	 */
	if (SSL_SESSION_get_protocol_version(*place) >= TLS1_3_VERSION)
		session = TAKE(*place);
	else
		session = SSL_SESSION_dup(*place);
	bool offered = session && SSL_set_session(tls->ssl, session);
	SSL_SESSION_free(session);
	return offered;
}

static bool compute_binding(struct tls *tls)
{
	static uint8_t buffer[QUESTION_MAX + REQUEST_MAX * 2];
	struct handshake *handshake = tls->handshake;
	struct verification *verification = &handshake->verification;
	struct message bound = MESSAGE(buffer, sizeof buffer);
	struct key_numbers keys = keys_of(handshake);

	code_trust(ENCODER(&bound), &verification->trust);
	put_u32(&bound, verification->role);
	put_u32(&bound, verification->server_port);
	put_string(&bound, verification->host.name);
	put_string(&bound, verification->uri);
	put_string(&bound, verification->expected_client);
	put_u32(&bound, verification->admits_nameless);
	put_string(&bound, verification->stored.text);
	put_u32(&bound, (uint32_t)handshake->verify_mode);
	put_u32(&bound, handshake->tls13_only);
	put_string(&bound, handshake->server_name);
	put_string(&bound, tls->wish.name);
	put_u32(&bound, tls->wish.none);
	if (verification->role == ROLE_SERVER)
		put_raw(&bound, &keys, sizeof keys);
	if (verification->supplied)
		put_raw(&bound, verification->supplied->hash, sizeof verification->supplied->hash);
	return !bound.bad && SHA256(buffer, bound.at, tls->binding);
}

static bool may_resume(const struct verification *verification)
{
	/* With no port, a client cannot tell one server of a name from another. */
	if (verification->role != ROLE_CLIENT || verification->server_port == 0)
		return false;
	/* A resumed handshake holds no vote, so it would evade the veto on a failed look-up. */
	if (verification->tlsa && verification->tlsa->fault.status != TLSSEP_STATUS_OK)
		return false;
	return !verification->explanation && !verification->first_use;
}

bool session_bind(struct tls *tls, struct error *error)
{
	const struct verification *verification = &tls->handshake->verification;

	if (!compute_binding(tls) ||
	    !SSL_set_session_id_context(tls->ssl, tls->binding, sizeof tls->binding))
		return fail_memory(error);

	tls->keeps_sessions = may_resume(verification);
	if (tls->keeps_sessions && !offer_session(tls))
		return fail_memory(error);
	return true;
}

bool session_rebind(struct tls *tls)
{
	SSL_SESSION *session = SSL_get_session(tls->ssl);

	return compute_binding(tls) &&
	       SSL_SESSION_set1_id_context(session, tls->binding, sizeof tls->binding);
}

/*
 * A ticket that comes after a late request for our certificate may stand for that identity. The
 * proof does not tell of it, so the session would outlive the identity's withdrawal.
 */
static bool may_hide_identity(const struct tls *tls)
{
	return tls->asked_late;
}

SSL_SESSION *session_copy(const struct tls *tls)
{
	if (!tls || !tls->ssl || SSL_is_server(tls->ssl))
		return NULL;
	const SSL_SESSION *session = SSL_get_session(tls->ssl);
	if (!session || !SSL_SESSION_is_resumable(session) || may_hide_identity(tls))
		return NULL;
	return SSL_SESSION_dup(session);
}

/* Returns 0, which tells OpenSSL that we hold no reference to its session. */
static int keep_session(SSL *ssl, SSL_SESSION *session)
{
	struct tls *tls = tls_of(ssl);
	SSL_SESSION **bucket = bucket_of(tls);
	size_t vacant = 0;

	/* A server issues tickets only once it has accepted us. */
	tls->may_be_refused = false;
	if (!tls->keeps_sessions || may_hide_identity(tls) || !attach_proof(tls, session))
		return 0;
	while (vacant < WAYS - 1 && bucket[vacant])
		vacant++;
	SSL_SESSION_free(bucket[vacant]);
	for (; vacant > 0; vacant--)
		bucket[vacant] = bucket[vacant - 1];
	bucket[0] = SSL_SESSION_dup(session);
	return 0;
}

void sessions_forget(void)
{
	for (size_t bucket = 0; bucket < BUCKETS; bucket++)
		for (size_t way = 0; way < WAYS; way++)
			SSL_SESSION_free(TAKE(kept[bucket][way]));
}

static int fill_ticket(SSL *ssl, void *unused)
{
	(void)unused;
	return attach_proof(tls_of(ssl), SSL_get_session(ssl));
}

static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const uint8_t *key_name,
                                      size_t key_name_size, SSL_TICKET_STATUS status, void *unused)
{
	bool opened = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;

	(void)ssl, (void)key_name, (void)key_name_size, (void)unused;
	if (!opened || !read_current_proof(session, &(struct proof){ 0 }))
		return SSL_TICKET_RETURN_IGNORE_RENEW;
	return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

static const struct ticket_key *find_ticket_key(const uint8_t *name)
{
	for (size_t i = 0; i < COUNT(keeper_notice.ticket_keys); i++) {
		const struct ticket_key *key = &keeper_notice.ticket_keys[i];

		if (memcmp(name, key->name, sizeof key->name) == 0)
			return key;
	}
	return NULL;
}

static int choose_ticket_key(SSL *ssl, uint8_t *name, uint8_t *iv, EVP_CIPHER_CTX *cipher,
                             EVP_MAC_CTX *mac, int sealing)
{
	enum { FAILED = -1, NO_SUCH_KEY = 0, CHOSEN = 1, CHOSEN_BUT_RENEW = 2 };
	const struct ticket_key *newest = &keeper_notice.ticket_keys[0];
	OSSL_PARAM digest[] = { OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
		                OSSL_PARAM_END };

	if (sealing) {
		memcpy(name, newest->name, sizeof newest->name);
		if (RAND_bytes(iv, EVP_MAX_IV_LENGTH) != 1)
			return FAILED;
	}
	const struct ticket_key *key = find_ticket_key(name);
	if (!key)
		return NO_SUCH_KEY;
	if (!EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key->cipher, iv, sealing) ||
	    !EVP_MAC_init(mac, key->mac, sizeof key->mac, digest))
		return FAILED;
	if (!sealing && (key != newest || SSL_version(ssl) >= TLS1_3_VERSION))
		return CHOSEN_BUT_RENEW;
	return CHOSEN;
}

bool session_issue(SSL *ssl)
{
	if (!SSL_is_server(ssl) || SSL_version(ssl) < TLS1_3_VERSION)
		return true;
	return SSL_new_session_ticket(ssl) && SSL_do_handshake(ssl) == 1;
}

void session_configure(SSL_CTX *context)
{
	SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
	SSL_CTX_set_timeout(context, SESSION_SECONDS);
	SSL_CTX_set_max_early_data(context, 0);
	SSL_CTX_set_num_tickets(context, 0); /* In TLS 1.3, see session_issue(). */
	SSL_CTX_sess_set_new_cb(context, keep_session);
	SSL_CTX_set_session_ticket_cb(context, fill_ticket, judge_ticket, NULL);
	SSL_CTX_set_tlsext_ticket_key_evp_cb(context, choose_ticket_key);
}
