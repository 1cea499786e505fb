#include "decorator/worker/tls/handshake.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/tls/admission.h"
#include "decorator/worker/tls/basis.h"
#include "decorator/worker/tls/context.h"
#include "decorator/worker/tls/debug.h"
#include "decorator/worker/tls/facts.h"
#include "decorator/worker/tls/failure.h"
#include "decorator/worker/tls/identity.h"
#include "decorator/worker/tls/options.h"
#include "decorator/worker/verify/anchors.h"
#include "decorator/worker/verify/first_use.h"
#include "decorator/worker/verify/tlsa.h"

#include <openssl/err.h>
#include <string.h>

/* A ticket carries the client's chain, and its leaf once more, in under 64 KiB. */
#define CLIENT_CHAIN_MAX_BYTES (30L * 1024)

static size_t handshake_count;
static int64_t last_step_ns;

/* The result of the task that has just returned, for handshake_advance() to pick up. */
static enum handshake_progress step_progress;
static struct error step_error;

static void explain_rule(struct handshake *handshake)
{
	struct verification *verification = &handshake->verification;
	const struct rule *rule = &handshake->rule;
	struct error escaped;

	if (!verification->explanation)
		return;
	error_set(&escaped, TLSSEP_STATUS_OK, "%s", rule->place.file);
	explain(verification, "stanza\t%s:%u", escaped.text, rule->place.line);
	explain(verification, "enough\t%u", rule->trust.quorum.enough);
	for (enum method method = 0; method < METHOD_COUNT; method++)
		if (rule->trust.quorum.required & METHOD(method))
			explain(verification, "required\t%s", method_name(method));
}

/* RFC 7671, 7: TLSA records at the target of an alias describe what is served under that name. */
static void follow_alias(struct handshake *handshake)
{
	const struct verification *verification = &handshake->verification;
	const struct tlsa *tlsa = verification->tlsa;

	if (tlsa && tlsa->records && strcmp(handshake->server_name, verification->host.name) == 0)
		memcpy(handshake->server_name, tlsa->base.name, sizeof handshake->server_name);
}

static bool prepare_client(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	SSL *ssl = tls->ssl;

	SSL_set_connect_state(ssl);
	if (!identity_check_wish(tls, error))
		return false;
	explain_rule(handshake);
	if (!first_use_look_up(&handshake->verification, error) ||
	    !tlsa_look_up(&handshake->verification, error))
		return false;
	follow_alias(handshake);
	if (handshake->server_name[0] && !SSL_set_tlsext_host_name(ssl, handshake->server_name))
		return fail_memory(error);
	/* Unlike its neighbours, SSL_set_alpn_protos() returns 0 for success. */
	if (SSL_set_alpn_protos(ssl, handshake->alpn, handshake->alpn_size) != 0 ||
	    !SSL_set_tlsext_status_type(ssl, TLSEXT_STATUSTYPE_ocsp))
		return fail_memory(error);
	return session_bind(tls, error);
}

/* The rule's methods are for servers. A client is judged by its CA, or by the program's own. */
static struct trust trust_for_clients(const struct handshake *handshake)
{
	const struct trust *rule = &handshake->rule.trust;
	struct trust trust = { .quorum.enough = 1, .narrowing = rule->narrowing };

	if (!handshake->verify_mode)
		return trust;
	trust.ca_sources = rule->ca_sources;
	trust.crl_sources = rule->crl_sources;
	if (rule->ca_sources.size > 0)
		trust.quorum.methods |= METHOD(METHOD_CA);
	if (supplied_trust(handshake->verification.supplied))
		trust.quorum.methods |= rule->quorum.methods & METHOD(METHOD_APPLICATION);
	return trust;
}

static bool prepare_server(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	const struct supplied *supplied = handshake->verification.supplied;
	bool brings_trust = supplied_trust(supplied);

	if (handshake->rule.trust.require_client_cert)
		handshake->verify_mode = SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
	if (!handshake->verify_mode && (brings_trust || (supplied && supplied->crls)))
		return fail(error, TLSSEP_STATUS_INVALID,
		            "a server that brings a CA, a CRL or pins must ask for a client "
		            "certificate");
	handshake->verification.trust = trust_for_clients(handshake);
	bool cannot_judge = handshake->verify_mode && !handshake->verification.trust.quorum.methods;
	if (cannot_judge && brings_trust)
		return fail(
			error, TLSSEP_STATUS_DENIED,
			"a client certificate is wanted, but the policy has no client_capath, and "
			"does not list \"application\"");
	if (cannot_judge)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "a client certificate is wanted, but the policy has no client_capath");
	SSL_set_max_cert_list(tls->ssl, CLIENT_CHAIN_MAX_BYTES);
	SSL_set_accept_state(tls->ssl);
	return true;
}

static bool read_supplies(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	struct verification *verification = &handshake->verification;
	bool brings_key = handshake->supplies.sizes[SUPPLY_KEY] > 0;

	if (brings_key && !(verification->trust.quorum.methods & METHOD(METHOD_APPLICATION)))
		return fail(error, TLSSEP_STATUS_DENIED,
		            "the program may bring its own key only where the policy lists "
		            "\"application\"");
	if (!supplied_read(&handshake->supplies, &verification->supplied, error))
		return false;
	if (brings_key) {
		tls->wish.supplied = verification->supplied;
		tls->wish.supplied->references++;
	}
	return true;
}

static bool make_ssl(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	SSL_CTX *context =
		context_for(handshake->verification.role, handshake->rule.trust.narrowing, error);

	if (!context)
		return false;
	tls->ssl = SSL_new(context);
	if (!tls->ssl || !SSL_set_app_data(tls->ssl, tls))
		return fail_memory(error);
	SSL_set_bio(tls->ssl, handshake->bio, handshake->bio);
	handshake->bio = NULL;
	if (handshake->tls13_only)
		SSL_set_min_proto_version(tls->ssl, TLS1_3_VERSION);
	if (handshake->rule.debug)
		debug_enable(tls->ssl);
	return true;
}

/* All that comes before OpenSSL's first step. */
static bool prepare(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	bool prepared;

	handshake->rule_answer = ask_rule(tls->wish.host, &handshake->rule, error);
	if (!handshake->rule_answer)
		return false;
	handshake->verification.trust = handshake->rule.trust;
	if (handshake->verification.role == ROLE_CLIENT)
		prefetch_anchors(&handshake->rule.trust);
	if (!read_supplies(tls, error) || !make_ssl(tls, error))
		return false;
	if (handshake->verification.role == ROLE_SERVER)
		prepared = prepare_server(tls, error);
	else
		prepared = prepare_client(tls, error);
	SSL_set_verify(tls->ssl, handshake->verify_mode, NULL);
	return prepared;
}

/* All that comes between OpenSSL's last step and the first byte of data. */
static bool finish(struct tls *tls, struct error *error)
{
	struct handshake *handshake = tls->handshake;
	struct verification *verification = &handshake->verification;
	const X509 *leaf = SSL_get0_peer_certificate(tls->ssl);
	struct proof proof;

	if (handshake->rule.debug)
		debug_choice(tls);
	bool was_first_use = verification->first_use;
	if (!first_use_commit(verification, leaf, error))
		return false;
	if (was_first_use && !verification->first_use && !session_rebind(tls))
		return fail_memory(error);
	if (!session_proof(tls, &proof))
		return fail_memory(error);

	/* However OpenSSL came to finish, no peer that needed verifying gets through without it. */
	bool must_verify = leaf || verification->role == ROLE_CLIENT ||
	                   handshake->verify_mode & SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
	if (must_verify && proof.methods == 0)
		return fail_untrusted(error, "the peer was not verified");

	tls->grounds.own = proof.own;
	if (!lineage_keep(proof.lineage, &tls->grounds.peer))
		return fail_memory(error);
	if (handshake->rule.log_peers && !verification->explanation &&
	    !admission_log(tls, proof.peer_name, error))
		return false;

	tls->stall_timeout = handshake->rule.stall_timeout;
	return facts_publish(tls, &proof, error) &&
	       basis_note_success(tls, proof.peer_name, group_of(tls->ssl), error);
}

static enum handshake_progress take_step(struct tls *tls, struct error *error)
{
	if (!tls->ssl && !prepare(tls, error))
		return HANDSHAKE_FAILED;
	if (tls->task.cancelled)
		return HANDSHAKE_FAILED;

	if (tls->handshake)
		tls->handshake->is_alone = handshake_count == 1;
	ERR_clear_error();
	int result = SSL_do_handshake(tls->ssl);
	last_step_ns = now_ns();
	if (result != 1 && SSL_get_error(tls->ssl, result) == SSL_ERROR_WANT_READ)
		return HANDSHAKE_WANTS_INPUT;
	if (result != 1) {
		describe_failure(tls->ssl, error);
		return HANDSHAKE_FAILED;
	}
	if (!tls->handshake)
		return HANDSHAKE_DONE;
	if (!finish(tls, error))
		return HANDSHAKE_FAILED;
	return tls->handshake->verification.explanation ? HANDSHAKE_EXPLAINED : HANDSHAKE_DONE;
}

/* Runs in the task. step_error is set only at the end, since other tasks use it while we wait. */
static void run_step(void *tls)
{
	struct error error = { .status = TLSSEP_STATUS_OK };

	step_progress = take_step(tls, &error);
	step_error = error;
}

static void wake_owner(void *pointer)
{
	const struct tls *tls = pointer;

	tls->woken(tls->owner);
}

static void handshake_free(struct tls *tls)
{
	struct handshake *handshake = TAKE(tls->handshake);

	if (!handshake)
		return;
	handshake_count--;
	BIO_free(handshake->bio);
	SSL_SESSION_free(handshake->borrowed);
	answer_release(handshake->rule_answer);
	answer_release(handshake->identities_answer);
	free(handshake->supplies.pins);
	supplied_release(handshake->verification.supplied);
	tlsa_release(handshake->verification.tlsa);
	certificates_free(handshake->verification.chain);
	free(handshake->verification.uri);
	free(handshake->verification.expected_client);
	free(handshake->verification.explanation);
	free(handshake);
}

bool handshake_begin(struct tls *tls, const struct open_request *untrusted, struct tls_setup setup,
                     struct error *error)
{
	struct handshake *handshake = setup.bio ? calloc(1, sizeof *handshake) : NULL;

	if (!handshake) {
		BIO_free(setup.bio);
		return fail_memory(error);
	}
	handshake_count++;
	handshake->bio = setup.bio;
	handshake->facts = setup.slot->facts;
	handshake->supplies.untrusted = setup.slot->out_data;
	handshake->verification.expires = NEVER;
	handshake->borrowed = session_copy(setup.resumed);
	tls->handshake = handshake;
	tls->woken = setup.woken;
	tls->send_ahead = setup.send_ahead;
	tls->owner = setup.owner;
	tls->grounds.reviewed = keeper_notice.changes;
	tls->task = (struct task){ .work = run_step, .woken = wake_owner, .owner = tls };
	return options_read(untrusted, setup.socket, tls, error);
}

enum handshake_progress handshake_advance(struct tls *tls, struct error *error)
{
	if (!task_run(&tls->task, error))
		return HANDSHAKE_FAILED;
	if (task_unfinished(&tls->task))
		return HANDSHAKE_WAITING;
	*error = step_error;
	if (step_progress == HANDSHAKE_DONE || step_progress == HANDSHAKE_EXPLAINED)
		handshake_free(tls);
	return step_progress;
}

bool handshake_send_ticket(struct tls *tls, struct error *error)
{
	if (session_issue(tls->ssl))
		return true;
	describe_failure(tls->ssl, error);
	return false;
}

void handshake_report_failure(struct tls *tls, const struct error *error)
{
	task_cancel(&tls->task);
	if (!tls->handshake)
		return;
	tls->handshake->failure = error->status;
	if (tls->handshake->verification.explanation)
		facts_publish_refusal(tls);
	else if (error->status != TLSSEP_STATUS_TRUNCATED)
		ask_log(LOG_INFO, "handshake with %s failed: %s", tls_peer(tls), error->text);
}

void tls_end(struct tls *tls)
{
	task_cancel(&tls->task);
	if (tls->handshake)
		basis_note_failure(tls);
	SSL_free(TAKE(tls->ssl));
	handshake_free(tls);
	free(TAKE(tls->basis.peer_name));
	free(TAKE(tls->wish.host));
	free(TAKE(tls->wish.name));
	supplied_release(TAKE(tls->wish.supplied));
	lineage_release(&tls->grounds.peer);
	tls->may_be_refused = false;
}

size_t handshakes_under_way(void)
{
	return handshake_count;
}

int64_t handshakes_last_step_ns(void)
{
	return last_step_ns;
}
