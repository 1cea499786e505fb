#include "decorator/worker/verify/verify.h"

#include "decorator/pki/pem.h"
#include "decorator/worker/base/ask.h"
#include "decorator/worker/verify/methods.h"
#include "decorator/worker/verify/names.h"
#include "decorator/worker/verify/revocation.h"
#include "decorator/worker/verify/supplied.h"

#include <openssl/err.h>
#include <stdio.h>
#include <string.h>

struct tally {
	unsigned passed, vetoed;
	struct error misnamed;         /* OK if the certificate has the name */
	struct error failures, vetoes; /* the reasons, joined */
};

static void add_reason(struct error *reasons, const struct error *reason)
{
	if (!reasons->text[0])
		fail_untrusted(reasons, "%s", reason->text);
	else if (!strstr(reasons->text, reason->text))
		fail_untrusted(reasons, "%s; %s", reasons->text, reason->text);
}

static const char *why_passed(const struct trial *trial, enum method method)
{
	static const char *const reasons[METHOD_COUNT] = {
		[METHOD_CA] = "the chain leads to an anchor",
		[METHOD_PIN] = "a pinned key matches",
		[METHOD_FIRST_USE] = "the key is the stored one",
		[METHOD_APPLICATION] = "the program's CA or pins hold",
		[METHOD_SELF_SIGNED] = "the certificate is signed by its own key",
		[METHOD_DANE] = "a TLSA record matches",
	};

	if (method == METHOD_FIRST_USE && trial->verification->first_use)
		return "this is the first use, and a real connection would store the key";
	return reasons[method];
}

/* Fails only if the method cannot vote, which is never outvoted. */
static bool take_vote(const struct trial *trial, enum method method, struct tally *tally,
                      struct error *reason)
{
	enum vote vote = voters[method](trial, reason);

	if (vote != VOTE_PASS_ANY_NAME && vote != VOTE_PASS &&
	    reason->status != TLSSEP_STATUS_UNTRUSTED)
		return false;
	if (tally->misnamed.status && (vote == VOTE_PASS || vote == VOTE_FAIL)) {
		*reason = tally->misnamed;
		/* The program's own trust must hold in full, whatever the other methods say. */
		if (method == METHOD_APPLICATION && vote == VOTE_PASS)
			vote = VOTE_VETO;
		else
			vote = VOTE_FAIL;
	}
	if (vote == VOTE_VETO) {
		tally->vetoed |= METHOD(method);
		add_reason(&tally->vetoes, reason);
		explain(trial->verification, "vote\t%s\tveto\t%s", method_name(method),
		        reason->text);
	} else if (vote == VOTE_FAIL) {
		add_reason(&tally->failures, reason);
		explain(trial->verification, "vote\t%s\tfail\t%s", method_name(method),
		        reason->text);
	} else {
		tally->passed |= METHOD(method);
		explain(trial->verification, "vote\t%s\tpass\t%s", method_name(method),
		        why_passed(trial, method));
	}
	return true;
}

static bool hold_vote(const struct trial *trial, struct tally *tally, struct error *error)
{
	const struct quorum *quorum = &trial->verification->trust.quorum;
	unsigned voting = quorum->methods;

	if (supplied_trust(trial->verification->supplied))
		voting |= METHOD(METHOD_APPLICATION);
	for (enum method method = 0; method < METHOD_COUNT; method++)
		if (voting & METHOD(method) && !take_vote(trial, method, tally, error))
			return false;
	if (verdict(quorum, tally->passed, tally->vetoed))
		return true;

	*error = tally->vetoed ? tally->vetoes : tally->failures;
	if (!tally->vetoed && tally->passed & ~quorum->methods)
		error_set(error, TLSSEP_STATUS_DENIED,
		          "the program's own CA or pins would admit the peer, but the policy does "
		          "not list \"application\": %s",
		          error->text);
	return false;
}

/* A wrong name ends nothing yet, since a method may tie the key itself to the name. */
static void read_server_name(struct trial *trial, struct error *ret_misnamed)
{
	struct verification *verification = trial->verification;
	const char *expected = verification->uri ? verification->uri : verification->host.name;

	OPENSSL_strlcpy(trial->subject, expected, sizeof trial->subject);
	OPENSSL_strlcpy(verification->peer_name, expected, sizeof verification->peer_name);
	if (verification->uri)
		(void)!check_server_uri(trial->leaf, verification->uri, ret_misnamed);
	else
		(void)!check_server_name(trial->leaf, &verification->host, ret_misnamed);
}

static bool judge(struct trial *trial, struct error *error)
{
	struct verification *verification = trial->verification;
	struct tally tally = { .passed = 0 };
	bool is_client = verification->role == ROLE_SERVER;

	if (sk_X509_num(trial->sent) > CHAIN_MAX)
		return fail_untrusted(error, "the peer sent more than %d certificates", CHAIN_MAX);
	if (is_client) {
		(void)snprintf(trial->subject, sizeof trial->subject, "client \"%s\"",
		               label_of(X509_get_subject_name(trial->leaf)).text);
	} else {
		read_server_name(trial, &tally.misnamed);
	}
	if (!hold_vote(trial, &tally, error))
		return false;
	bool needs_name = is_client && !(verification->admits_nameless && is_nameless(trial->leaf));
	if (needs_name && !check_client_name(trial->leaf, verification->expected_client,
	                                     verification->peer_name, error))
		return false;
	if (!check_crls(trial, tally.passed, error)) {
		explain(verification, "vote\trevocation\tveto\t%s", error->text);
		return false;
	}
	verification->methods = tally.passed & verification->trust.quorum.methods;
	if (verification->methods == METHOD(METHOD_SELF_SIGNED))
		ask_log(LOG_WARNING,
		        "accepted %s on a self-signed certificate, which anyone can make",
		        trial->subject);
	return true;
}

bool verify_peer(struct verification *verification, X509_STORE_CTX *presented, struct error *error)
{
	struct trial trial = {
		.presented = presented,
		.leaf = X509_STORE_CTX_get0_cert(presented),
		.sent = X509_STORE_CTX_get0_untrusted(presented),
		.verification = verification,
	};

	/* This chooses the alert. A method that fails may put a better one in its place. */
	X509_STORE_CTX_set_error(presented, X509_V_ERR_CERT_REJECTED);
	ERR_set_mark();
	bool trusted = judge(&trial, error);
	ERR_pop_to_mark();
	if (trusted)
		X509_STORE_CTX_set_error(presented, X509_V_OK);
	return trusted;
}
