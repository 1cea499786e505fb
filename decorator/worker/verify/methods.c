#include "decorator/worker/verify/methods.h"

#include "decorator/worker/base/certificates.h"
#include "decorator/worker/verify/anchors.h"
#include "decorator/worker/verify/dane.h"
#include "decorator/worker/verify/first_use.h"
#include "decorator/worker/verify/leaf.h"
#include "decorator/worker/verify/path.h"
#include "decorator/worker/verify/supplied.h"

#include <string.h>

static bool leads_to(const struct trial *trial, certificates *anchors, bool strict,
                     struct error *reason)
{
	return path_find(trial, (struct path_goal){ .anchors = anchors, .strict = strict }, reason);
}

static enum vote vote_ca(const struct trial *trial, struct error *reason)
{
	AUTO(certificates) anchors = find_anchors(trial, reason);

	if (!anchors || !leads_to(trial, anchors, true, reason))
		return VOTE_FAIL;
	return VOTE_PASS;
}

static enum vote vote_self_signed(const struct trial *trial, struct error *reason)
{
	if (X509_self_signed(trial->leaf, 1) != 1) {
		fail_untrusted(reason, "certificate for %s is not self-signed", trial->subject);
		return VOTE_FAIL;
	}
	return check_leaf(trial, reason) ? VOTE_PASS : VOTE_FAIL;
}

static bool is_pinned(const X509 *certificate, struct message pins)
{
	struct pin seen = pin_of(certificate);

	for (const char *pin = get_string(&pins); pin; pin = get_string(&pins))
		if (strcmp(pin, seen.text) == 0)
			return true;
	return false;
}

/* Anyone can send a pinned certificate along, so it counts only if the chain leads to it. */
static bool check_pinned_issuer(const struct trial *trial, struct message pins, const char *whose,
                                struct error *reason)
{
	const certificates *verified = trial->verification->chain;

	for (int i = 1; i < sk_X509_num(verified); i++)
		if (is_pinned(sk_X509_value(verified, i), pins))
			return true;

	AUTO(certificates) anchors = sk_X509_new_null();
	if (!anchors)
		return fail_memory(reason);
	for (int i = 1; i < sk_X509_num(trial->sent); i++) {
		X509 *sent = sk_X509_value(trial->sent, i);

		if (is_pinned(sent, pins) && !X509_add_cert(anchors, sent, X509_ADD_FLAG_UP_REF))
			return fail_memory(reason);
	}
	if (sk_X509_num(anchors) > 0)
		return leads_to(trial, anchors, false, reason);
	return fail_untrusted(reason,
	                      "certificate for %s has the key %s, which matches none of %s pins",
	                      trial->subject, pin_of(trial->leaf).text, whose);
}

static enum vote vote_pin(const struct trial *trial, struct error *reason)
{
	struct message pins = trial->verification->trust.pins;

	if (pins.size == 0) {
		fail_untrusted(reason, "the policy has no pins for %s", trial->subject);
		return VOTE_FAIL;
	}
	if (is_pinned(trial->leaf, pins)) {
		enum vote vote = vote_on_known_key(trial, reason);

		return vote == VOTE_FAIL ? VOTE_VETO : vote;
	}
	return check_pinned_issuer(trial, pins, "the policy's", reason) ? VOTE_PASS : VOTE_VETO;
}

static bool check_supplied_pins(const struct trial *trial, struct message pins,
                                struct error *reason)
{
	if (pins.size == 0)
		return true;
	if (is_pinned(trial->leaf, pins))
		return check_leaf(trial, reason);
	return check_pinned_issuer(trial, pins, "the program's", reason);
}

static enum vote vote_application(const struct trial *trial, struct error *reason)
{
	const struct supplied *supplied = trial->verification->supplied;

	if (!supplied_trust(supplied)) {
		fail_untrusted(reason, "the program supplied no CA and no pin");
		return VOTE_FAIL;
	}
	if (supplied->anchors && !leads_to(trial, supplied->anchors, true, reason)) {
		error_set(reason, reason->status, "by the program's own CA, %s", reason->text);
		return VOTE_VETO;
	}
	return check_supplied_pins(trial, supplied->pins, reason) ? VOTE_PASS : VOTE_VETO;
}

voter *const voters[METHOD_COUNT] = {
	[METHOD_CA] = vote_ca,
	[METHOD_PIN] = vote_pin,
	[METHOD_FIRST_USE] = vote_first_use,
	[METHOD_APPLICATION] = vote_application,
	[METHOD_SELF_SIGNED] = vote_self_signed,
	[METHOD_DANE] = vote_dane,
};
