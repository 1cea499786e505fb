/* The keeper's side of questions.h. A worker may have been taken over by its peer or its caller. */
#include "decorator/keeper/keeper.h"

#include "decorator/suites.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <string.h>

#ifndef TICKET_KEY_SECONDS
#define TICKET_KEY_SECONDS 3600
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct exchange {
	struct message untrusted, answer;
	struct error error;
	bool malformed;
};

/* Every handler calls this after decoding, and before it acts. */
static bool well_formed(struct exchange *exchange, bool valid)
{
	exchange->malformed = !valid || !message_done(&exchange->untrusted);
	return !exchange->malformed;
}

/* A liar gains the ticket keys of this context, and with them its recent sessions. */
static bool answer_state(struct exchange *exchange)
{
	static struct ticket_key keys[2];
	static int64_t period = -2;
	int64_t now = time(NULL) / TICKET_KEY_SECONDS;

	if (!well_formed(exchange, true))
		return false;
	for (int turns = now == period + 1 ? 1 : 2; now != period && turns > 0; turns--) {
		keys[1] = keys[0];
		if (RAND_priv_bytes((uint8_t *)&keys[0], sizeof keys[0]) != 1)
			return fail(&exchange->error, TLSSEP_STATUS_SYSTEM, "no randomness: %s",
			            openssl_cause());
	}
	period = now;
	put_u64(&exchange->answer, state_generation());
	put_u32(&exchange->answer, served.caller.mode);
	put_raw(&exchange->answer, keys, sizeof keys);
	return true;
}

/* A liar learns the policy that its own caller has for any host. */
static bool answer_rule(struct exchange *exchange)
{
	const char *host = get_string(&exchange->untrusted);
	struct message *answer = &exchange->answer;

	if (!well_formed(exchange, true))
		return false;
	const struct stanza *stanza = state_stanza(host, &exchange->error);
	if (!stanza)
		return false;
	const struct strings *anchors = host ? &stanza->capath : &stanza->client_capath;

	put_u32(answer, stanza->quorum.methods);
	put_u32(answer, stanza->quorum.enough);
	put_u32(answer, stanza->require_client_cert);
	put_u32(answer, (uint32_t)(anchors->count * sizeof(uint32_t)));
	for (size_t i = 0; i < anchors->count; i++) {
		uint32_t source;

		if (!anchors_source(anchors->item[i], &source, &exchange->error))
			return false;
		put_u32(answer, source);
	}
	put_narrowing(answer, stanza);
	return true;
}

/* A liar gains CA certificates from the places that its rules have named. */
static bool answer_anchors(struct exchange *exchange)
{
	uint32_t source = get_u32(&exchange->untrusted), hash = get_u32(&exchange->untrusted);

	return well_formed(exchange, true) &&
	       anchors_put(&exchange->answer, source, hash, &exchange->error);
}

/* A liar gains the numbers of keys that its caller's stanzas name and grant. */
static bool answer_identities(struct exchange *exchange)
{
	uint32_t role = get_u32(&exchange->untrusted);
	const char *host = get_string(&exchange->untrusted),
		   *name = get_string(&exchange->untrusted);
	bool strict = get_u32(&exchange->untrusted);
	struct error *error = &exchange->error;
	int types[IDENTITIES_MAX];
	struct choice choice;

	if (!well_formed(exchange, role < ROLE_COUNT))
		return false;
	/* The SNI never picks the stanza, or a client could pick one that asks less of it. */
	const struct stanza *stanza = state_stanza(role == ROLE_CLIENT ? host : NULL, error);
	if (!stanza || !select_identities(&stanza->keyring[role], name, host, &choice, error))
		return false;
	if (choice.count == 0 && role == ROLE_SERVER)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "the policy gives this program no default server identity%s%s",
		            host ? ", and none for " : "", host ?: "");

	for (size_t i = 0; i < choice.count; i++) {
		const struct key *key =
			keys_load(&stanza->keyring[role], choice.item[i], role, strict, error);

		if (!key)
			return false;
		types[i] = EVP_PKEY_get_base_id(X509_get0_pubkey(sk_X509_value(key->chain, 0)));
		for (size_t j = 0; j < i; j++)
			if (types[j] == types[i])
				return fail(error, TLSSEP_STATUS_CONFIG,
				            "%s and %s both apply, and have the same type of key",
				            choice.item[j]->certpath, choice.item[i]->certpath);
		put_u32(&exchange->answer, key->number);
	}
	return true;
}

/* A liar gains certificates that any peer is shown. */
static bool answer_chain(struct exchange *exchange)
{
	uint32_t number = get_u32(&exchange->untrusted);

	if (!well_formed(exchange, true))
		return false;
	const struct key *key = keys_find(number, &exchange->error);
	for (int i = 0; key && i < sk_X509_num(key->chain); i++)
		put_certificate(&exchange->answer, sk_X509_value(key->chain, i));
	return key;
}

/* A liar can complete handshakes as this context, in the key's own role, while it runs. */
static bool answer_sign(struct exchange *exchange)
{
	uint32_t number = get_u32(&exchange->untrusted);
	const char *digest = get_string(&exchange->untrusted);
	bool pss = get_u32(&exchange->untrusted);
	struct message message = get_bytes(&exchange->untrusted);

	if (!well_formed(exchange, true))
		return false;
	const struct key *key = keys_find(number, &exchange->error);
	if (!key)
		return false;
	if (!is_handshake_message(key->role, message.data, message.size))
		return fail(&exchange->error, TLSSEP_STATUS_DENIED,
		            "the keeper signs only TLS handshakes");
	if (!EVP_PKEY_up_ref(key->private))
		return fail_memory(&exchange->error);

	AUTO(EVP_PKEY) private = key->private;
	pthread_mutex_unlock(&lock);
	bool done = sign(private, digest, pss, message, &exchange->answer, &exchange->error);
	pthread_mutex_lock(&lock);
	return done;
}

/* A liar can write escaped lines to the log under its caller's uid, at a limited rate. */
static bool answer_log(struct exchange *exchange)
{
	uint32_t priority = get_u32(&exchange->untrusted);
	const char *text = get_string(&exchange->untrusted);

	if (well_formed(exchange, text && priority >= LOG_WARNING && priority <= LOG_DEBUG))
		log_line((int)priority, "worker: %s", text);
	return true;
}

static bool (*const handlers[ASK_COUNT])(struct exchange *) = {
	[ASK_STATE] = answer_state,     [ASK_RULE] = answer_rule,
	[ASK_ANCHORS] = answer_anchors, [ASK_IDENTITIES] = answer_identities,
	[ASK_CHAIN] = answer_chain,     [ASK_SIGN] = answer_sign,
	[ASK_LOG] = answer_log,
};

static bool answer_one(int socket, uint8_t *question_buffer, uint8_t *answer_buffer)
{
	struct exchange exchange = {
		.untrusted = MESSAGE(question_buffer, QUESTION_MAX),
		.answer = MESSAGE(answer_buffer, QUESTION_MAX),
	};

	if (!message_receive(socket, &exchange.untrusted, NULL, 0))
		return false;
	uint32_t question = get_u32(&exchange.untrusted);
	exchange.malformed = question >= ASK_COUNT;
	put_u32(&exchange.answer, TLSSEP_STATUS_OK);

	pthread_mutex_lock(&lock);
	state_refresh();
	ERR_clear_error();
	bool answered = !exchange.malformed && handlers[question](&exchange);
	if (exchange.malformed)
		log_line(LOG_ERR, "a worker sent a malformed question, and is cut off");
	pthread_mutex_unlock(&lock);

	if (exchange.malformed || question == ASK_LOG)
		return !exchange.malformed;
	if (answered && exchange.answer.bad)
		answered = fail(&exchange.error, TLSSEP_STATUS_LIMIT,
		                "what the policy says for this connection exceeds %zu bytes",
		                QUESTION_MAX);
	if (!answered) {
		exchange.answer = MESSAGE(answer_buffer, QUESTION_MAX);
		put_error(&exchange.answer, &exchange.error);
	}
	return message_send(socket, &exchange.answer, NULL, 0);
}

void answer_worker(int socket)
{
	AUTO_FREE uint8_t *question = malloc(QUESTION_MAX), *answer = malloc(QUESTION_MAX);

	while (question && answer && answer_one(socket, question, answer))
		continue;
}
