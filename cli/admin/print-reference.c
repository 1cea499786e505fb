#include "cli/admin/print-reference.h"

#include "channel/reference.h"
#include "cli/admin/account.h"
#include "cli/admin/identity-files.h"
#include "cli/admin/read-policy.h"
#include "decorator/policy/select.h"

#include <openssl/pem.h>
#include <string.h>

struct search {
	const char *name, *profile;
	struct reference reference;
	bool found;
	struct error cause; /* why none is found so far */
};

static bool goes_by(const struct identity *identity, const char *name)
{
	if (identity->name && strcmp(identity->name, name) == 0)
		return true;
	return strcmp(identity->certpath, identity_path(name, ".pem").text) == 0;
}

static bool check_usable(const struct stanza *stanza, enum role role,
                         const struct identity *identity, struct error *error)
{
	struct choice choice;

	if (!identity->signing)
		return fail_at(error, stanza->place,
		               "the key of %s does not sign for a program's own TLS: add it with "
		               "--signing, or put signing = true beside it",
		               identity->certpath);
	if (!select_identities(&stanza->keyring[role], identity->name, NULL, &choice, error))
		return false;
	if (choice.count == 0 || choice.item[0] != identity)
		return fail_at(error, stanza->place, "%s needs a name of its own for a reference",
		               identity->certpath);
	if (strlen(stanza->profile ?: "") >= TLSSEP_MAX_NAME_SIZE ||
	    strlen(identity->name ?: "") >= TLSSEP_MAX_NAME_SIZE)
		return fail_at(error, stanza->place, "the profile or the name is too long");
	return true;
}

static bool references_equal(const struct reference *a, const struct reference *b)
{
	return a->client == b->client && strcmp(a->profile, b->profile) == 0 &&
	       strcmp(a->identity, b->identity) == 0;
}

/* Returns false if this keyring has a second identity that fits. */
static bool search_keyring(struct search *search, const struct stanza *stanza, enum role role)
{
	const struct keyring *keyring = &stanza->keyring[role];

	for (size_t i = 0; i < keyring->count; i++) {
		const struct identity *identity = &keyring->item[i];
		struct reference reference = { .client = role == ROLE_CLIENT };

		if (!goes_by(identity, search->name) ||
		    !check_usable(stanza, role, identity, &search->cause))
			continue;
		snprintf(reference.profile, sizeof reference.profile, "%s", stanza->profile ?: "");
		snprintf(reference.identity, sizeof reference.identity, "%s", identity->name ?: "");
		if (search->found && !references_equal(&reference, &search->reference))
			return fail_at(
				&search->cause, stanza->place,
				"a second identity is called %s; choose one with --profile, or "
				"rename it",
				search->name);
		search->reference = reference;
		search->found = true;
	}
	return true;
}

static bool search_policy(struct search *search, const struct config *policy)
{
	error_set(&search->cause, TLSSEP_STATUS_IDENTITY,
	          "no sound stanza has an identity called %s", search->name);
	for (size_t i = 0; i <= policy->stanza_count; i++) {
		const struct stanza *stanza = config_level(policy, i);

		if (stanza->fault)
			continue;
		if (search->profile && strcmp(stanza->profile ?: "", search->profile) != 0)
			continue;
		for (enum role role = 0; role < ROLE_COUNT; role++)
			if (has_own_keyring(policy, stanza, role) &&
			    !search_keyring(search, stanza, role))
				return false;
	}
	return search->found;
}

enum exit_code print_reference(const char *name, const char *profile)
{
	const struct caller caller = usual_caller();
	struct search search = { .name = name, .profile = profile };
	uint8_t buffer[REFERENCE_MAX];
	struct message der = MESSAGE(buffer, sizeof buffer);

	AUTO(config_s) policy = policy_read(&caller, NULL, NULL, &search.cause);
	if (!policy || !search_policy(&search, policy))
		return refuse_with(&search.cause);
	reference_encode(&search.reference, &der);
	if (PEM_write(stdout, REFERENCE_LABEL, "", buffer, (long)der.at) <= 0)
		return refuse(EXIT_OTHER, "cannot write the reference: %m");
	return EXIT_OK;
}
