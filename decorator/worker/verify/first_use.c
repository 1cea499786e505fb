#include "decorator/worker/verify/first_use.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/certificates.h"
#include "decorator/worker/verify/leaf.h"

#include <string.h>

/* Fetches the host's stored key. Given a pin, the keeper first stores that if the host has none. */
static bool ask_store(struct verification *verification, const char *pin, struct error *error)
{
	struct pin_question question = { verification->host.name, verification->server_port, pin };

	if (!ask_pin(question, &verification->stored, error))
		return false;
	verification->first_use = verification->stored.text[0] == '\0';
	return true;
}

static bool check_unchanged(const struct verification *verification, const X509 *leaf,
                            struct error *reason)
{
	struct pin seen = pin_of(leaf);

	if (seen.text[0] && strcmp(verification->stored.text, seen.text) == 0)
		return true;
	return fail_untrusted(
		reason, "the key of %s port %u has changed since its first use, from %s to %s",
		verification->host.name, verification->server_port, verification->stored.text,
		seen.text);
}

bool first_use_look_up(struct verification *verification, struct error *error)
{
	if (!(verification->trust.quorum.methods & METHOD(METHOD_FIRST_USE)) || verification->uri)
		return true;
	return ask_store(verification, NULL, error);
}

enum vote vote_first_use(const struct trial *trial, struct error *reason)
{
	const struct verification *verification = trial->verification;

	if (verification->uri) {
		fail_untrusted(reason, "first-use knows the keys of hosts, and not of URIs");
		return VOTE_FAIL;
	}
	if (!verification->first_use && !check_unchanged(verification, trial->leaf, reason))
		return VOTE_VETO;
	return vote_on_known_key(trial, reason);
}

bool first_use_commit(struct verification *verification, const X509 *leaf, struct error *error)
{
	bool passed = verification->methods & METHOD(METHOD_FIRST_USE);

	if (!verification->first_use || verification->explanation)
		return true;
	struct pin seen = pin_of(leaf);

	/* We ask even with nothing to store, since another connection may have stored a key. */
	if (!ask_store(verification, passed ? seen.text : NULL, error))
		return false;
	if (!passed && verification->first_use)
		return true;
	return check_unchanged(verification, leaf, error);
}
