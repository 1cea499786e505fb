#include "decorator/worker/verify/methods.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/certificates.h"
#include "decorator/worker/verify/anchors.h"
#include "decorator/worker/verify/dane.h"
#include "decorator/worker/verify/path.h"
#include "decorator/worker/verify/supplied.h"

#include <string.h>

static bool leads_to(const struct trial *trial, certificates *anchors, bool strict,
                     struct error *reason)
{
	return path_find(trial, (struct path_goal){ .anchors = anchors, .strict = strict }, reason);
}

/* The dates and purpose of a leaf whose key is trusted. Any earlier path has checked them. */
static bool check_leaf(const struct trial *trial, struct error *reason)
{
	if (trial->verification->chain)
		return true;
	AUTO(certificates) itself = sk_X509_new_null();
	if (!itself || !X509_add_cert(itself, trial->leaf, X509_ADD_FLAG_UP_REF))
		return fail_memory(reason);
	return leads_to(trial, itself, false, reason);
}

static enum vote vote_ca(const struct trial *trial, struct error *reason)
{
	AUTO(certificates) anchors = find_anchors(trial, reason);

	return anchors && leads_to(trial, anchors, true, reason) ? VOTE_PASS : VOTE_FAIL;
}

static enum vote vote_self_signed(const struct trial *trial, struct error *reason)
{
	bool passed = X509_self_signed(trial->leaf, 1) == 1
	                      ? check_leaf(trial, reason)
	                      : fail_untrusted(reason, "certificate for %s is not self-signed",
	                                       trial->subject);

	return passed ? VOTE_PASS : VOTE_FAIL;
}

static bool is_pinned(const X509 *certificate, struct message pins)
{
	struct pin seen = pin_of(certificate);

	for (const char *pin; (pin = get_string(&pins));)
		if (strcmp(pin, seen.text) == 0)
			return true;
	return false;
}

/* Anyone can send a pinned certificate, so one that is not the leaf must have signed the chain. */
static bool check_pins(const struct trial *trial, struct message pins, const char *whose,
                       struct error *reason)
{
	const certificates *verified = trial->verification->chain;

	if (is_pinned(trial->leaf, pins))
		return check_leaf(trial, reason);
	for (int i = 1; i < sk_X509_num(verified); i++)
		if (is_pinned(sk_X509_value(verified, i), pins))
			return true;

	AUTO(certificates) anchors = sk_X509_new_null();
	for (int i = 1; i < sk_X509_num(trial->sent); i++)
		if (is_pinned(sk_X509_value(trial->sent, i), pins) &&
		    !(anchors &&
		      X509_add_cert(anchors, sk_X509_value(trial->sent, i), X509_ADD_FLAG_UP_REF)))
			return fail_memory(reason);
	if (sk_X509_num(anchors) > 0)
		return leads_to(trial, anchors, false, reason);
	return fail_untrusted(reason,
	                      "certificate for %s has the key %s, which matches none of %s pins",
	                      trial->subject, pin_of(trial->leaf).text, whose);
}

static enum vote vote_pin(const struct trial *trial, struct error *reason)
{
	struct message pins = trial->verification->trust.pins;

	if (pins.size > 0)
		return check_pins(trial, pins, "the policy's", reason) ? VOTE_PASS : VOTE_VETO;
	fail_untrusted(reason, "the policy has no pins for %s", trial->subject);
	return VOTE_FAIL;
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
	return supplied->pins.size == 0 ||
	                       check_pins(trial, supplied->pins, "the program's", reason)
	               ? VOTE_PASS
	               : VOTE_VETO;
}

/* Given a pin, the keeper stores it unless the host has one. */
static bool ask_store(struct verification *verification, const char *pin, struct error *error)
{
	struct pin_question question = { verification->host.name, verification->server_port, pin };

	if (!ask_pin(question, &verification->stored, error))
		return false;
	verification->first_use = !verification->stored.text[0];
	return true;
}

static bool check_unchanged(const struct verification *verification, const X509 *leaf,
                            struct error *reason)
{
	struct pin seen = pin_of(leaf);

	return (seen.text[0] && strcmp(verification->stored.text, seen.text) == 0) ||
	       fail_untrusted(
		       reason,
		       "the key of %s port %u has changed since its first use, from %s to %s",
		       verification->host.name, verification->server_port,
		       verification->stored.text, seen.text);
}

bool first_use_look_up(struct verification *verification, struct error *error)
{
	return !(verification->trust.quorum.methods & METHOD(METHOD_FIRST_USE)) ||
	       ask_store(verification, NULL, error);
}

static enum vote vote_first_use(const struct trial *trial, struct error *reason)
{
	if (!trial->verification->first_use &&
	    !check_unchanged(trial->verification, trial->leaf, reason))
		return VOTE_VETO;
	return check_leaf(trial, reason) ? VOTE_PASS : VOTE_FAIL;
}

/* Another connection may have stored a key since we looked. That counts, whatever our vote. */
bool first_use_commit(struct verification *verification, const X509 *leaf, struct error *error)
{
	bool passed = verification->methods & METHOD(METHOD_FIRST_USE);

	if (!verification->first_use || verification->explanation)
		return true;
	return ask_store(verification, passed ? pin_of(leaf).text : NULL, error) &&
	       ((!passed && verification->first_use) || check_unchanged(verification, leaf, error));
}

voter *const voters[METHOD_COUNT] = {
	[METHOD_CA] = vote_ca,
	[METHOD_PIN] = vote_pin,
	[METHOD_FIRST_USE] = vote_first_use,
	[METHOD_APPLICATION] = vote_application,
	[METHOD_SELF_SIGNED] = vote_self_signed,
	[METHOD_DANE] = vote_dane,
};
