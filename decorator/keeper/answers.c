#include "decorator/keeper/answers.h"

#include "channel/host.h"
#include "decorator/keeper/keys.h"
#include "decorator/keeper/log.h"
#include "decorator/keeper/sign.h"
#include "decorator/keeper/sources.h"
#include "decorator/keeper/standing.h"
#include "decorator/keeper/state.h"
#include "decorator/load/anchors.h"
#include "decorator/process/process.h"
#include "decorator/rpc/lookups.h"

#include <openssl/err.h>
#include <string.h>
#include <sys/socket.h>

static struct store *store;

struct exchange {
	struct message untrusted, answer;
	struct message parts;    /* room for what the answer's struct points to */
	struct snapshot *policy; /* from begin() on */
	int fd;                  /* to send with the answer, or -1 */
	struct error error;
	bool malformed;
};

void answers_prepare(struct store *callers_store)
{
	store = callers_store;
}

/* Every handler calls this after decoding, and before it acts. */
static bool begin(struct exchange *exchange)
{
	exchange->malformed = !message_done(&exchange->untrusted);
	if (exchange->malformed)
		return false;
	exchange->policy = state_acquire(&exchange->error);
	return exchange->policy;
}

static bool check_named(struct exchange *exchange, const char *host)
{
	return check_host_named(exchange->policy, host, &exchange->error);
}

static const struct stanza *stanza_for(struct exchange *exchange, const char *host)
{
	return select_stanza(exchange->policy->config, host, &exchange->error);
}

/* Pins that come from the top level are shared by many hosts, so they do not name any one. */
static bool is_for_one_host(const struct config *config, const struct stanza *stanza)
{
	if (!stanza->host || stanza->host[0] == '*')
		return false;
	if (!(stanza->quorum.methods & METHOD(METHOD_PIN)) || stanza->pins.count == 0)
		return true;
	return stanza->pins.item != config->top.pins.item;
}

static bool list_sources(struct exchange *exchange, enum source_kind kind,
                         const struct strings *paths, struct message *ret)
{
	size_t start = exchange->parts.at;

	for (size_t i = 0; i < paths->count && !exchange->parts.bad; i++) {
		struct source_id source;

		if (!source_identify(kind, paths->item[i], &source.number, &source.digest,
		                     &exchange->error))
			return false;
		code_source_id(ENCODER(&exchange->parts), &source);
	}
	*ret = message_since(&exchange->parts, start);
	return true;
}

static bool digest_dane(const struct globals *globals, struct digest *ret, struct error *error)
{
	const struct strings *resolvers = &globals->dane_resolvers;
	uint32_t number;

	if (!source_identify(SOURCE_DNSSEC, globals->dane_anchors, &number, ret, error))
		return false;
	for (size_t i = 0; i < resolvers->count; i++)
		if (!digest_add(ret, resolvers->item[i], strlen(resolvers->item[i]), error))
			return false;
	return true;
}

/* A liar learns the policy that its own caller has for any host. */
static bool answer_rule(struct exchange *exchange)
{
	struct host_question question;

	code_host_question(DECODER(&exchange->untrusted), &question);
	if (!begin(exchange) || !check_named(exchange, question.host))
		return false;
	const struct stanza *stanza = stanza_for(exchange, question.host);
	if (!stanza)
		return false;

	bool client = question.host;
	struct rule rule = {
		.place = stanza->place,
		.debug = stanza->debug,
		.log_peers = stanza->log_peers,
		.stall_timeout = stanza->stall_timeout,
		.trust.quorum = stanza->quorum,
		.trust.require_client_cert = stanza->require_client_cert,
		.trust.for_one_host = is_for_one_host(exchange->policy->config, stanza),
	};
	struct trust *trust = &rule.trust;
	trust->pins = run_of_strings(&exchange->parts, stanza->pins.item, stanza->pins.count);
	trust->narrowing = narrowing_of(stanza, &exchange->parts);
	if (!list_sources(exchange, SOURCE_ANCHORS,
	                  client ? &stanza->capath : &stanza->client_capath, &trust->ca_sources) ||
	    !list_sources(exchange, SOURCE_CRLS,
	                  client ? &stanza->crlpath : &stanza->client_crlpath, &trust->crl_sources))
		return false;
	if (client && stanza->quorum.methods & METHOD(METHOD_DANE) &&
	    !digest_dane(&exchange->policy->config->globals, &trust->dane, &exchange->error))
		return false;
	code_rule(ENCODER(&exchange->answer), &rule);
	return true;
}

/* A liar gains CA certificates from the places that its rules have named. */
static bool answer_anchors(struct exchange *exchange)
{
	struct anchors_question question;
	struct anchors_answer answer;

	code_anchors_question(DECODER(&exchange->untrusted), &question);
	if (!begin(exchange) || !source_anchors(question.source, question.subject_hash,
	                                        &exchange->parts, &answer.digest, &exchange->error))
		return false;
	answer.certificates = message_since(&exchange->parts, 0);
	code_anchors_answer(ENCODER(&exchange->answer), &answer);
	return true;
}

/* A liar gains the CRLs that its rules have named, and cannot change them. */
static bool answer_crls(struct exchange *exchange)
{
	struct crls_question question;
	struct crls_answer answer;

	code_crls_question(DECODER(&exchange->untrusted), &question);
	if (!begin(exchange))
		return false;
	exchange->fd = source_crls(question.source, &answer.digest, &exchange->error);
	if (exchange->fd < 0)
		return false;
	code_crls_answer(ENCODER(&exchange->answer), &answer);
	return true;
}

/* Adds an identity to the answer, and gives the type of its key. */
static bool offer(struct exchange *exchange, const struct wanted_key *wanted, bool check_dates,
                  struct identities_answer *answer, int *ret_type)
{
	const struct identity *identity = wanted->identity;
	struct offered_identity *offered = &answer->item[answer->count++];
	struct message *parts = &exchange->parts;
	struct error *error = &exchange->error;
	AUTO(key_s) key = keys_load(wanted, error);
	int64_t expires = 0;

	if (!key)
		return false;
	const struct credential *credential = &key->credential;
	if (check_dates && !credential_current(credential, identity->certpath, error))
		return false;
	*ret_type = EVP_PKEY_get_base_id(X509_get0_pubkey(leaf_of(credential)));
	offered->key = key->number;
	offered->identity = key->usage->number;
	offered->in_device = credential->hardware;

	size_t start = parts->at;
	for (int i = 0; i < sk_X509_num(credential->chain); i++)
		put_certificate(parts, sk_X509_value(credential->chain, i));
	offered->chain = message_since(parts, start);

	start = parts->at;
	if (identity->ocsppath &&
	    !source_staple(identity->ocsppath, leaf_of(credential), parts, &expires, error))
		return false;
	offered->staple = message_since(parts, start);
	if (expires > 0 && (answer->expires == 0 || (uint64_t)expires < answer->expires))
		answer->expires = (uint64_t)expires;
	return true;
}

static bool offer_all(struct exchange *exchange, const struct identities_question *question,
                      const struct keyring *keyring, const struct choice *choice)
{
	struct identities_answer answer = { .count = 0 };
	int types[IDENTITIES_MAX];

	for (size_t i = 0; i < choice->count; i++) {
		const struct wanted_key wanted = { exchange->policy->config,
			                           exchange->policy->version,
			                           keyring,
			                           choice->item[i],
			                           question->role,
			                           .afresh = false };

		if (!offer(exchange, &wanted, question->check_dates, &answer, &types[i]))
			return false;
		for (size_t j = 0; j < i; j++)
			if (types[j] == types[i])
				return fail(&exchange->error, TLSSEP_STATUS_CONFIG,
				            "%s and %s both apply, and have the same type of key",
				            choice->item[j]->certpath, choice->item[i]->certpath);
	}
	code_identities_answer(ENCODER(&exchange->answer), &answer);
	return true;
}

#define NO_DEFAULT "the policy gives this program no default server identity"

/* Where there is no default identity, a server is of use as soon as one of its sites is. */
static bool offer_any_site(struct exchange *exchange, const struct identities_question *question,
                           const struct keyring *keyring)
{
	error_set(&exchange->error, TLSSEP_STATUS_IDENTITY, NO_DEFAULT);
	for (size_t i = 0; i < keyring->count; i++) {
		const struct choice site = { .item = { &keyring->item[i] }, .count = 1 };

		if (keyring->item[i].hosts.count > 0 &&
		    offer_all(exchange, question, keyring, &site))
			return true;
	}
	return false;
}

/* A liar gains the numbers of keys that its caller is granted, and what any peer is shown of them.
 */
static bool answer_identities(struct exchange *exchange)
{
	struct identities_question question;
	struct choice choice;

	code_identities_question(DECODER(&exchange->untrusted), &question);
	if (!begin(exchange) || !check_named(exchange, question.host))
		return false;
	/* The SNI never picks the stanza, or a client could pick one that asks less of it. */
	const struct stanza *stanza =
		stanza_for(exchange, question.role == ROLE_CLIENT ? question.host : NULL);
	if (!stanza)
		return false;
	const struct keyring *keyring = &stanza->keyring[question.role];
	if (!select_identities(keyring, question.name, question.host, &choice, &exchange->error))
		return false;
	if (choice.count == 0 && question.role == ROLE_SERVER) {
		bool named = question.host && strcmp(question.host, ANY_HOST) != 0;

		if (question.check_dates && !named)
			return offer_any_site(exchange, &question, keyring);
		return fail(&exchange->error, TLSSEP_STATUS_IDENTITY, NO_DEFAULT "%s%s",
		            named ? ", and none for " : "", named ? question.host : "");
	}
	return offer_all(exchange, &question, keyring, &choice);
}

/* A liar learns which of the identities that it has been given are still granted. */
static bool answer_standing(struct exchange *exchange)
{
	struct standing_question question;
	enum standing standing;

	code_standing_question(DECODER(&exchange->untrusted), &question);
	exchange->malformed = !message_done(&exchange->untrusted);
	if (exchange->malformed ||
	    !standing_of(store->caller, &question, &standing, &exchange->error))
		return false;
	code_standing_answer(ENCODER(&exchange->answer), &(struct standing_answer){ standing });
	return true;
}

/* A liar can complete handshakes as this context, in the key's own role, while it runs. */
static bool answer_sign(struct exchange *exchange)
{
	struct sign_question question;
	struct signature signature;

	code_sign_question(DECODER(&exchange->untrusted), &question);
	if (!begin(exchange))
		return false;
	AUTO(key_s) key = keys_find(question.key, &exchange->error);
	const struct signing signing = { question.digest, question.pss, question.message };
	if (!key || !sign_handshake(key, &signing, &signature, &exchange->error))
		return false;
	code_sign_answer(ENCODER(&exchange->answer),
	                 &(struct sign_answer){ MESSAGE(signature.bytes, signature.size) });
	return true;
}

static bool check_listed(struct exchange *exchange, const char *host, enum method method)
{
	const struct stanza *stanza = stanza_for(exchange, host);

	if (!stanza)
		return false;
	if (!(stanza->quorum.methods & METHOD(method)))
		return fail(&exchange->error, TLSSEP_STATUS_DENIED,
		            "the policy for %s does not list %s", host, method_name(method));
	return true;
}

/* A liar can be the first to name a key for a host, in its own user's store, and change none. */
static bool answer_pin(struct exchange *exchange)
{
	struct codec decoder = DECODER(&exchange->untrusted);
	struct pin_question question;
	struct host plain = { .name = "" };
	bool added;

	code_pin_question(decoder, &question);
	code_require(decoder, host_parse(question.host, &plain, &exchange->error));
	if (!begin(exchange) || !check_listed(exchange, plain.name, METHOD_FIRST_USE))
		return false;

	struct stored entry = { .port = question.port };
	memcpy(entry.host, plain.name, sizeof entry.host);
	if (!store_settle(store, question.pin, &entry, &added, &exchange->error))
		return false;
	if (added)
		log_line(LOG_NOTICE, "first use of %s port %u: stored %s", entry.host, entry.port,
		         question.pin);
	code_pin_answer(ENCODER(&exchange->answer), &(struct pin_answer){ entry.pin.text });
	return true;
}

/* A liar gains DNS look-ups, where its policy lists dane. The resolver reads our settings first. */
static bool answer_resolver(struct exchange *exchange)
{
	struct codec decoder = DECODER(&exchange->untrusted);
	uint8_t buffer[REQUEST_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);
	struct error *error = &exchange->error;
	struct host_question question;
	int pair[2];

	code_host_question(decoder, &question);
	code_require(decoder, question.host);
	if (!begin(exchange) || !check_listed(exchange, question.host, METHOD_DANE))
		return false;
	const struct globals *globals = &exchange->policy->config->globals;
	if (!check_dnssec_anchors(store->caller, globals->dane_anchors, error))
		return false;
	const struct strings *servers = &globals->dane_resolvers;
	struct resolver_settings settings = {
		.anchors = globals->dane_anchors,
		.servers = run_of_strings(&exchange->parts, servers->item, servers->count),
	};
	code_require(ENCODER(&message), !exchange->parts.bad);
	code_resolver_settings(ENCODER(&message), &settings);

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot start a resolver");
	AUTO_CLOSE int resolvers_end = pair[1];
	exchange->fd = pair[0];
	if (!message_send(exchange->fd, &message, NULL, 0) ||
	    !descriptor_send(KEEPER_FD, resolvers_end))
		return fail_errno(error, "cannot start a resolver");
	return true;
}

/* A liar can write escaped lines to the log under its caller's uid, at a limited rate. */
static bool answer_log(struct exchange *exchange)
{
	struct log_question question;

	code_log_question(DECODER(&exchange->untrusted), &question);
	exchange->malformed = !message_done(&exchange->untrusted);
	if (!exchange->malformed)
		log_line((int)question.priority, "worker: %s", question.text);
	return true;
}

/* The same at any rate, but only where its stanza sets log_peers. */
static bool answer_admission(struct exchange *exchange)
{
	struct admission_question question;

	code_admission_question(DECODER(&exchange->untrusted), &question);
	if (!begin(exchange))
		return false;
	const struct stanza *stanza = stanza_for(exchange, question.host);
	if (stanza && stanza->log_peers)
		log_admission(question.text);
	return stanza != NULL;
}

static bool (*const handlers[ASK_COUNT])(struct exchange *) = {
	[ASK_RULE] = answer_rule,         [ASK_ANCHORS] = answer_anchors,
	[ASK_CRLS] = answer_crls,         [ASK_IDENTITIES] = answer_identities,
	[ASK_SIGN] = answer_sign,         [ASK_PIN] = answer_pin,
	[ASK_RESOLVER] = answer_resolver, [ASK_LOG] = answer_log,
	[ASK_STANDING] = answer_standing, [ASK_ADMISSION] = answer_admission,
};

bool is_log_question(struct message untrusted)
{
	struct question_header header;

	code_question_header(DECODER(&untrusted), &header);
	return header.question == ASK_LOG;
}

static void send_answer(int socket, uint32_t id, bool answered, struct exchange *exchange)
{
	struct message *answer = &exchange->answer;

	if (answered && (answer->bad || exchange->parts.bad)) {
		fail(&exchange->error, TLSSEP_STATUS_LIMIT,
		     "what the policy says for this connection exceeds %zu bytes", QUESTION_MAX);
	} else if (answered) {
		if (message_send(socket, answer, &exchange->fd, exchange->fd >= 0 ? 1 : 0))
			return;
		fail_errno(&exchange->error, "the keeper cannot send its answer");
	}
	*answer = MESSAGE(answer->data, answer->size);
	put_u32(answer, id);
	put_error(answer, &exchange->error);
	if (!message_send(socket, answer, NULL, 0))
		shutdown(socket, SHUT_RDWR);
}

void answer_question(int socket, struct message untrusted, struct workspace *workspace)
{
	struct exchange exchange = {
		.untrusted = untrusted,
		.answer = MESSAGE(workspace->answer, sizeof workspace->answer),
		.parts = MESSAGE(workspace->parts, sizeof workspace->parts),
		.fd = -1,
	};
	struct question_header header;

	code_question_header(DECODER(&exchange.untrusted), &header);
	exchange.malformed = exchange.untrusted.bad || header.id == NOTICE_ID;
	put_u32(&exchange.answer, header.id);
	put_u32(&exchange.answer, TLSSEP_STATUS_OK);
	ERR_clear_error();
	bool answered = !exchange.malformed && handlers[header.question](&exchange);
	snapshot_release(exchange.policy);

	if (exchange.malformed) {
		log_line(LOG_ERR, "a worker sent a malformed question, and is cut off");
		shutdown(socket, SHUT_RDWR);
	} else if (header.question != ASK_LOG) {
		send_answer(socket, header.id, answered, &exchange);
	}
	close_fd(&exchange.fd);
}
