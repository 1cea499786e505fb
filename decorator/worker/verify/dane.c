#include "decorator/worker/verify/dane.h"

#include "decorator/rpc/lookups.h"
#include "decorator/worker/verify/anchors.h"
#include "decorator/worker/verify/names.h"
#include "decorator/worker/verify/path.h"
#include "decorator/worker/verify/tlsa.h"

#define USAGE_DANE_EE 3

/* For a message. An answer that never came has no base. */
static struct tlsa_name owner_of_records(const struct verification *verification)
{
	const struct host *base = &verification->tlsa->base;

	if (!base->name[0])
		base = &verification->host;
	return tlsa_name_of(base->name, verification->server_port);
}

static enum vote match_records(const struct trial *trial, const struct tlsa *tlsa,
                               struct error *reason)
{
	AUTO(certificates) anchors = NULL;
	struct error ignored;
	uint8_t usage;

	if (tlsa->needs_anchors) {
		anchors = find_anchors(trial, reason);
		if (!anchors)
			return VOTE_VETO;
	}
	struct path_goal goal = { .anchors = anchors, .dane = SSL_get0_dane(tlsa->records) };
	if (!path_find(trial, goal, reason) ||
	    SSL_get0_dane_tlsa(tlsa->records, &usage, NULL, NULL, NULL, NULL) < 0) {
		fail_untrusted(reason, "the TLSA records of %s do not match: %s",
		               owner_of_records(trial->verification).text, reason->text);
		return VOTE_VETO;
	}
	/* The target of a signed alias is as good a name as the host's own (RFC 7671, 7). */
	if (usage == USAGE_DANE_EE || check_server_name(trial->leaf, &tlsa->base, &ignored))
		return VOTE_PASS_ANY_NAME;
	return VOTE_PASS;
}

enum vote vote_dane(const struct trial *trial, struct error *reason)
{
	struct verification *verification = trial->verification;
	const struct tlsa *tlsa = verification->tlsa;

	if (tlsa && tlsa->fault.status != TLSSEP_STATUS_OK) {
		fail_untrusted(reason, "no trustworthy answer on the TLSA records of %s: %s",
		               owner_of_records(verification).text, tlsa->fault.text);
		return VOTE_VETO;
	}
	if (tlsa)
		verification->expires = MIN(verification->expires, tlsa->expires);
	if (!tlsa || !tlsa->records) {
		fail_untrusted(reason, "%s has no usable TLSA record in a signed zone",
		               trial->subject);
		return VOTE_FAIL;
	}
	return match_records(trial, tlsa, reason);
}
