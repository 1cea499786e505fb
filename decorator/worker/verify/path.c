/*
 * OpenSSL builds one path, with one issuer at each step. If it refuses that, we hand it the other
 * routes one at a time, and skip those that share a fault that it has found.
 */
#include "decorator/worker/verify/path.h"

#include "decorator/worker/verify/known_paths.h"
#include "decorator/worker/verify/revocation.h"
#include "decorator/worker/verify/routes.h"
#include "decorator/worker/verify/strict.h"
#include "decorator/worker/verify/verifier.h"

#include <openssl/x509v3.h>

/* How many signatures the other routes may hold between them. */
#define SIGNATURES_MAX 256

DEFINE_AUTO(NAME_CONSTRAINTS, NAME_CONSTRAINTS_free)

/* How far an attempt got. The refusal that got furthest tells the most. */
enum progress {
	NOT_TRIED,
	NO_ANCHOR,
	BAD_SIGNATURE, /* The issuer only looks like the right one. */
	FAULTY,
	REFUSED_BY_CRLS,
	VALID,
};

struct attempt {
	enum progress progress;
	certificates *chain; /* as far as OpenSSL built it */
	int fault, depth;    /* as OpenSSL gave them */
	X509 *culprit;       /* a member of the chain that no path can use, or NULL */
	bool lacks_intermediate;
	struct error reason;
};

#define AUTO_ATTEMPT __attribute__((cleanup(attempt_clear))) struct attempt

static void attempt_clear(struct attempt *attempt)
{
	certificates_free(attempt->chain);
	*attempt = (struct attempt){ .progress = NOT_TRIED };
}

/* Whether a certificate has this fault whatever the rest of the path is. */
static bool is_own_fault(int fault)
{
	switch (fault) {
	case X509_V_ERR_CA_KEY_TOO_SMALL:
	case X509_V_ERR_CA_MD_TOO_WEAK:
	case X509_V_ERR_CERT_HAS_EXPIRED:
	case X509_V_ERR_CERT_NOT_YET_VALID:
	case X509_V_ERR_CERT_REJECTED:
	case X509_V_ERR_EE_KEY_TOO_SMALL:
	case X509_V_ERR_INVALID_CA:
	case X509_V_ERR_INVALID_PURPOSE:
	case X509_V_ERR_UNHANDLED_CRITICAL_EXTENSION:
		return true;
	default:
		return false;
	}
}

static void note_refusal(const struct trial *trial, X509_STORE_CTX *verifier, struct attempt *ret)
{
	ret->fault = X509_STORE_CTX_get_error(verifier);
	ret->depth = X509_STORE_CTX_get_error_depth(verifier);
	ret->lacks_intermediate = verifier_lacks_intermediate(trial, verifier);
	verifier_describe(trial, verifier, &ret->reason);
	if (is_own_fault(ret->fault))
		ret->culprit = sk_X509_value(ret->chain, ret->depth);

	if (verifier_found_no_anchor(verifier))
		ret->progress = NO_ANCHOR;
	else if (ret->fault == X509_V_ERR_CERT_SIGNATURE_FAILURE)
		ret->progress = BAD_SIGNATURE;
	else
		ret->progress = FAULTY;
}

/* The last step of an attempt whose chain is otherwise valid. */
static void hold_against_crls(const struct trial *trial, struct attempt *attempt)
{
	attempt->progress = VALID;
	if (sk_X509_num(attempt->chain) < 2 ||
	    crls_admit(trial, attempt->chain, &attempt->culprit, &attempt->reason))
		return;
	/* No other route helps with a file that cannot be read, and check_crls() will report it. */
	if (attempt->reason.status == TLSSEP_STATUS_UNTRUSTED)
		attempt->progress = REFUSED_BY_CRLS;
}

/* Judges the path that OpenSSL builds from these. Fails only for lack of memory. */
static bool attempt_path(const struct trial *trial, struct path_goal goal, certificates *issuers,
                         struct attempt *ret, struct error *error)
{
	AUTO(X509_STORE_CTX) verifier = verifier_new(trial, issuers, goal.anchors, error);

	if (!verifier)
		return false;
	X509_STORE_CTX_set0_dane(verifier, goal.dane);
	bool verified = X509_verify_cert(verifier) > 0;
	ret->chain = X509_STORE_CTX_get1_chain(verifier);
	if (!ret->chain)
		return fail_memory(error);

	if (!verified) {
		note_refusal(trial, verifier, ret);
		return true;
	}
	if (goal.strict && !chain_strict(ret->chain, &ret->culprit, &ret->reason)) {
		ret->progress = FAULTY;
		return true;
	}
	hold_against_crls(trial, ret);
	return true;
}

/* Gives OpenSSL the certificates of the current route, and no others. */
static bool attempt_route(const struct trial *trial, struct path_goal goal,
                          const struct routes *routes, struct attempt *ret, struct error *error)
{
	AUTO(certificates) issuers = sk_X509_new_null();
	AUTO(certificates) anchor = sk_X509_new_null();

	if (!issuers || !anchor)
		return fail_memory(error);
	for (int i = 1; i < routes->length; i++) {
		int node = routes->route[i];
		certificates *stack = node < routes->first_anchor ? issuers : anchor;

		if (!X509_add_cert(stack, routes->node[node], X509_ADD_FLAG_UP_REF))
			return fail_memory(error);
	}
	goal.anchors = anchor;
	return attempt_path(trial, goal, issuers, ret, error);
}

/* OpenSSL names the certificate that breaks a constraint, and not the issuer that has set it. */
static void drop_constraining_issuers(struct routes *routes, const certificates *chain)
{
	for (int i = 1; i < sk_X509_num(chain); i++) {
		X509 *issuer = sk_X509_value(chain, i);
		AUTO(NAME_CONSTRAINTS)
		constraints = X509_get_ext_d2i(issuer, NID_name_constraints, NULL, NULL);

		if (constraints &&
		    NAME_CONSTRAINTS_check(sk_X509_value(chain, 0), constraints) != X509_V_OK)
			routes_drop(routes, issuer);
	}
}

/* The trust store distrusts this CA. Another certificate for its key must not get round that. */
static void drop_same_key(struct routes *routes, const X509 *rejected)
{
	for (int node = 0; node < routes->first_anchor; node++)
		if (X509_PUBKEY_eq(X509_get_X509_PUBKEY(routes->node[node]),
		                   X509_get_X509_PUBKEY(rejected)) == 1)
			routes_drop(routes, routes->node[node]);
}

/* Rules out the routes that would fail as this attempt has. */
static void learn_from(struct routes *routes, const struct attempt *attempt)
{
	const certificates *chain = attempt->chain;

	if (attempt->culprit)
		routes_drop(routes, attempt->culprit);
	if (attempt->culprit && attempt->fault == X509_V_ERR_CERT_REJECTED)
		drop_same_key(routes, attempt->culprit);
	if (attempt->fault == X509_V_ERR_CERT_SIGNATURE_FAILURE &&
	    attempt->depth + 1 < sk_X509_num(chain))
		routes_drop_step(routes, sk_X509_value(chain, attempt->depth),
		                 sk_X509_value(chain, attempt->depth + 1));
	if (attempt->fault == X509_V_ERR_PERMITTED_VIOLATION ||
	    attempt->fault == X509_V_ERR_EXCLUDED_VIOLATION)
		drop_constraining_issuers(routes, chain);
}

/* Replaces *best, which has been refused, with any attempt that gets further. */
static bool try_other_routes(const struct trial *trial, struct path_goal goal, struct attempt *best,
                             struct error *error)
{
	struct routes routes;
	int signatures = 0;

	/* A TLSA record can make an anchor of any certificate that the peer sends. */
	routes_begin(&routes, trial->leaf, trial->sent, goal.anchors, goal.dane != NULL);
	learn_from(&routes, best);
	while (routes_next(&routes)) {
		AUTO_ATTEMPT attempt = { .progress = NOT_TRIED };

		signatures += routes.length - 1;
		if (signatures > SIGNATURES_MAX)
			break;
		if (!attempt_route(trial, goal, &routes, &attempt, error))
			return false;
		learn_from(&routes, &attempt);
		if (attempt.progress > best->progress) {
			attempt_clear(best);
			*best = attempt;
			attempt.chain = NULL;
		}
		if (best->progress == VALID)
			return true;
	}
	if (signatures > SIGNATURES_MAX || routes.steps_left == 0)
		fail_untrusted(&best->reason, "%s, and its chain has too many other routes to try",
		               best->reason.text);
	return true;
}

static bool search(const struct trial *trial, struct path_goal goal, struct attempt *ret,
                   struct error *error)
{
	if (!attempt_path(trial, goal, trial->sent, ret, error))
		return false;
	if (ret->progress == VALID)
		return true;
	return try_other_routes(trial, goal, ret, error);
}

/* Takes the path that an earlier search has found, unless the CRLs now refuse it. */
static bool recall_or_search(const struct trial *trial, struct path_goal goal, struct attempt *ret,
                             struct error *error)
{
	struct digest key;

	if (!known_path_key(trial, goal.anchors, goal.strict, &key, error))
		return false;
	ret->chain = known_path_get(&key);
	if (ret->chain) {
		hold_against_crls(trial, ret);
		if (ret->progress == VALID)
			return true;
		attempt_clear(ret);
	}
	if (!search(trial, goal, ret, error))
		return false;
	if (ret->progress == VALID)
		return known_path_put(&key, ret->chain, error);
	return true;
}

/*
 * check_crls() sees one chain, though several methods may each find one. A chain with a revoked
 * certificate must get there, and otherwise the longest does.
 */
static bool should_keep(const struct trial *trial, const struct attempt *found)
{
	certificates *kept = trial->verification->chain;
	X509 *revoked = NULL;
	struct error ignored;

	if (found->culprit)
		return true;
	if (sk_X509_num(found->chain) <= sk_X509_num(kept))
		return false;
	if (sk_X509_num(kept) < 2 || crls_admit(trial, kept, &revoked, &ignored))
		return true;
	return revoked == NULL;
}

bool path_find(const struct trial *trial, struct path_goal goal, struct error *reason)
{
	struct verification *verification = trial->verification;
	AUTO_ATTEMPT best = { .progress = NOT_TRIED };

	/* The caller reads from OpenSSL which TLSA record has matched, so that must run each time.
	 */
	if (goal.dane && !search(trial, goal, &best, reason))
		return false;
	if (!goal.dane && !recall_or_search(trial, goal, &best, reason))
		return false;

	if (best.progress != VALID)
		*reason = best.reason;
	if (best.progress < REFUSED_BY_CRLS) {
		if (best.fault != X509_V_OK)
			X509_STORE_CTX_set_error(trial->presented, best.fault);
		if (best.lacks_intermediate)
			explain(verification, "chain\tincomplete");
		return false;
	}

	verification->expires = MIN(verification->expires, chain_expires(best.chain));
	if (should_keep(trial, &best)) {
		certificates_free(verification->chain);
		verification->chain = TAKE(best.chain);
	}
	return true;
}
