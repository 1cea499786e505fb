#include "decorator/worker/verify/dane.h"

#include "decorator/worker/verify/anchors.h"
#include "decorator/worker/verify/path.h"
#include "decorator/worker/verify/tlsa.h"

#define USAGE_DANE_EE 3

enum vote vote_dane(const struct trial *trial, struct error *reason)
{
	struct verification *verification = trial->verification;
	const struct tlsa *tlsa = verification->tlsa;
	uint8_t usage;

	if (tlsa && tlsa->fault.status) {
		fail_untrusted(reason, "no trustworthy answer on the TLSA records of %s: %s",
		               tlsa_query_of(verification).name, tlsa->fault.text);
		return VOTE_VETO;
	}
	if (tlsa)
		verification->expires = MIN(verification->expires, tlsa->expires);
	if (!tlsa || !tlsa->records) {
		fail_untrusted(reason, "%s has no usable TLSA record in a signed zone",
		               trial->subject);
		return VOTE_FAIL;
	}

	AUTO(certificates) anchors = tlsa->needs_anchors ? find_anchors(trial, reason) : NULL;
	if (tlsa->needs_anchors && !anchors)
		return VOTE_VETO;
	struct path_goal goal = { .anchors = anchors, .dane = SSL_get0_dane(tlsa->records) };
	if (path_find(trial, goal, reason) &&
	    SSL_get0_dane_tlsa(tlsa->records, &usage, NULL, NULL, NULL, NULL) >= 0)
		return usage == USAGE_DANE_EE ? VOTE_PASS_ANY_NAME : VOTE_PASS;
	fail_untrusted(reason, "the TLSA records of %s do not match: %s",
	               tlsa_query_of(verification).name, reason->text);
	return VOTE_VETO;
}
