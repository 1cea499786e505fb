/* The keeper's side of questions.h. A worker may have been taken over by its peer or its caller. */
#include "decorator/keeper/keeper.h"

#include "channel/host.h"
#include "decorator/pki/suites.h"
#include "decorator/process/forbidden.h"

#include <openssl/err.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#ifndef TICKET_KEY_SECONDS
#define TICKET_KEY_SECONDS 3600
#endif

#define STAPLE_RETRY_SECONDS 60

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct exchange {
	struct message untrusted, answer;
	int fd; /* to send with the answer, or -1 */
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
	put_u32(&exchange->answer, hosts_matter(state_config()));
	return true;
}

static bool check_named(const char *host, struct error *error)
{
	return !host || strcmp(host, ANY_HOST) != 0 || !hosts_matter(state_config()) ||
	       fail(error, TLSSEP_STATUS_AGAIN, "the policy now depends on the host");
}

static bool put_sources(struct exchange *exchange, const struct strings *paths)
{
	put_u32(&exchange->answer, (uint32_t)(paths->count * sizeof(uint32_t)));
	for (size_t i = 0; i < paths->count; i++) {
		uint32_t source;

		if (!source_number(paths->item[i], &source, &exchange->error))
			return false;
		put_u32(&exchange->answer, source);
	}
	return true;
}

/* A liar learns the policy that its own caller has for any host. */
static bool answer_rule(struct exchange *exchange)
{
	const char *host = get_string(&exchange->untrusted);
	struct message *answer = &exchange->answer;

	if (!well_formed(exchange, true) || !check_named(host, &exchange->error))
		return false;
	const struct stanza *stanza = state_stanza(host, &exchange->error);
	if (!stanza)
		return false;
	put_string(answer, stanza->place.file);
	put_u32(answer, stanza->place.line);
	put_raw(answer, &stanza->quorum, sizeof stanza->quorum);
	put_u32(answer, stanza->require_client_cert);
	put_u32(answer, stanza->debug);
	if (!put_sources(exchange, host ? &stanza->capath : &stanza->client_capath) ||
	    !put_sources(exchange, host ? &stanza->crlpath : &stanza->client_crlpath))
		return false;
	put_strings(answer, stanza->pins.item, stanza->pins.count);
	put_narrowing(answer, stanza);
	return true;
}

/* A liar gains CA certificates from the places that its rules have named. */
static bool answer_anchors(struct exchange *exchange)
{
	uint32_t source = get_u32(&exchange->untrusted), hash = get_u32(&exchange->untrusted);

	return well_formed(exchange, true) &&
	       source_anchors(&exchange->answer, source, hash, &exchange->error);
}

/* The same, for CRLs. */
static bool answer_crls(struct exchange *exchange)
{
	uint32_t source = get_u32(&exchange->untrusted), offset = get_u32(&exchange->untrusted);

	return well_formed(exchange, true) &&
	       source_crls(&exchange->answer, source, offset, &exchange->error);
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

	if (!well_formed(exchange, role < ROLE_COUNT) || !check_named(host, error))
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
		const char *ocsppath = choice.item[i]->ocsppath;
		uint32_t staple = NO_SOURCE;

		if (!key || (ocsppath && !source_number(ocsppath, &staple, error)))
			return false;
		types[i] = EVP_PKEY_get_base_id(X509_get0_pubkey(sk_X509_value(key->chain, 0)));
		for (size_t j = 0; j < i; j++)
			if (types[j] == types[i])
				return fail(error, TLSSEP_STATUS_CONFIG,
				            "%s and %s both apply, and have the same type of key",
				            choice.item[j]->certpath, choice.item[i]->certpath);
		put_u32(&exchange->answer, key->number);
		put_u32(&exchange->answer, staple);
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

/* A liar gains an OCSP response that any peer is shown. */
static bool answer_staple(struct exchange *exchange)
{
	uint32_t number = get_u32(&exchange->untrusted), source = get_u32(&exchange->untrusted);
	struct error *error = &exchange->error;
	AUTO_FILE file = { 0 };
	int64_t expires;

	if (!well_formed(exchange, true))
		return false;
	const struct key *key = keys_find(number, error);
	const char *path = key ? source_path(source, error) : NULL;
	if (!path)
		return false;
	bool usable = identity_staple(path, key, &file, &expires, error);
	if (!usable)
		log_line(LOG_WARNING, "not stapling: %s", error->text);
	put_u64(&exchange->answer,
	        (uint64_t)(usable ? expires : time(NULL) + STAPLE_RETRY_SECONDS));
	put_bytes(&exchange->answer, file.data, usable ? file.size : 0);
	return true;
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

	struct key lent = { .private = key->private, .in_hardware = key->in_hardware };
	pthread_mutex_unlock(&lock);
	bool done = sign(&lent, digest, pss, message, &exchange->answer, &exchange->error);
	identity_free(&lent);
	pthread_mutex_lock(&lock);
	return done;
}

static bool check_listed(const char *host, enum method method, struct error *error)
{
	const struct stanza *stanza = state_stanza(host, error);

	return stanza && (stanza->quorum.methods & METHOD(method) ||
	                  fail(error, TLSSEP_STATUS_DENIED, "the policy for %s does not list %s",
	                       host, method_name(method)));
}

/* A liar can be the first to name a key for a host, in its own user's store, and change none. */
static bool answer_pin(struct exchange *exchange)
{
	const char *host = get_string(&exchange->untrusted);
	struct stored entry = { .port = get_u32(&exchange->untrusted) };
	const char *pin = get_string(&exchange->untrusted);
	struct host plain;
	bool added;

	if (!well_formed(exchange, host_parse(host, &plain, &exchange->error) &&
	                                   entry.port <= UINT16_MAX && (!pin || is_pin(pin))) ||
	    !check_listed(plain.name, METHOD_FIRST_USE, &exchange->error))
		return false;
	memcpy(entry.host, plain.name, sizeof entry.host);
	pthread_mutex_unlock(&lock);
	bool settled = store_settle(pin, &entry, &added, &exchange->error);
	pthread_mutex_lock(&lock);

	if (added)
		log_line(LOG_NOTICE, "first use of %s port %u: stored %s", entry.host, entry.port,
		         pin);
	put_string(&exchange->answer, entry.pin.text);
	return settled;
}

/* A liar gains DNS look-ups, where its policy lists dane. Our settings go ahead of its words. */
static bool answer_resolver(struct exchange *exchange)
{
	const char *host = get_string(&exchange->untrusted);
	const struct globals *globals = &state_config()->globals;
	const char *anchors = globals->dane_anchors ?: ROOT_ANCHORS;
	struct message settings = MESSAGE(&(uint8_t[REQUEST_MAX]){ 0 }, REQUEST_MAX);
	struct error *error = &exchange->error;
	AUTO_FILE file = { 0 };
	int pair[2];

	if (!well_formed(exchange, host) || !check_listed(host, METHOD_DANE, error) ||
	    !file_read(anchors, FILE_POLICY, &file, error))
		return false;
	/* With no anchor, every zone would look unsigned. */
	if (!has_trust_anchor(file.data))
		return fail(error, TLSSEP_STATUS_CONFIG, "%s holds no DNSKEY or DS record",
		            anchors);
	put_string(&settings, anchors);
	put_strings(&settings, globals->dane_resolvers.item, globals->dane_resolvers.count);

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot start a resolver");
	AUTO_CLOSE int theirs = pair[1];
	exchange->fd = pair[0];
	return (message_send(pair[0], &settings, NULL, 0) && descriptor_send(KEEPER_FD, theirs)) ||
	       fail_errno(error, "cannot start a resolver");
}

/*
 * A liar can write escaped lines to the log under its caller's uid, at a limited rate, and not at
 * the priorities whose budgets record the use of keys and failed reloads.
 */
static bool answer_log(struct exchange *exchange)
{
	uint32_t priority = get_u32(&exchange->untrusted);
	const char *text = get_string(&exchange->untrusted);

	if (well_formed(exchange, text && (priority == LOG_WARNING || priority == LOG_INFO ||
	                                   priority == LOG_DEBUG)))
		log_line((int)priority, "worker: %s", text);
	return true;
}

static bool (*const handlers[ASK_COUNT])(struct exchange *) = {
	[ASK_STATE] = answer_state,
	[ASK_RULE] = answer_rule,
	[ASK_ANCHORS] = answer_anchors,
	[ASK_CRLS] = answer_crls,
	[ASK_IDENTITIES] = answer_identities,
	[ASK_CHAIN] = answer_chain,
	[ASK_STAPLE] = answer_staple,
	[ASK_SIGN] = answer_sign,
	[ASK_PIN] = answer_pin,
	[ASK_RESOLVER] = answer_resolver,
	[ASK_LOG] = answer_log,
};

static bool answer_one(int socket, uint8_t *question_buffer, uint8_t *answer_buffer)
{
	struct exchange exchange = {
		.untrusted = MESSAGE(question_buffer, QUESTION_MAX),
		.answer = MESSAGE(answer_buffer, QUESTION_MAX),
		.fd = -1,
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
	AUTO_CLOSE int fd = exchange.fd;
	return message_send(socket, &exchange.answer, &fd, answered && fd >= 0);
}

void answer_worker(int socket)
{
	AUTO_FREE uint8_t *question = malloc(QUESTION_MAX), *answer = malloc(QUESTION_MAX);

	while (question && answer && answer_one(socket, question, answer))
		forbidden_log_new();
	forbidden_log_new();
}
