#include "decorator/keeper/standing.h"

#include "decorator/keeper/keys.h"
#include "decorator/keeper/state.h"
#include "decorator/load/grant.h"

/* What a new handshake would get is looked at first, because a keyring may hold many sites. */
static bool is_listed(const struct keyring *keyring, const struct choice *choice, enum role role,
                      uint32_t number)
{
	for (size_t i = 0; i < choice->count; i++)
		if (keys_number_of(choice->item[i], role) == number)
			return true;
	for (size_t i = 0; i < keyring->count; i++)
		if (keys_number_of(&keyring->item[i], role) == number)
			return true;
	return false;
}

bool standing_of(const struct caller *caller, const struct standing_question *question,
                 enum standing *ret, struct error *error)
{
	const struct identities_question *wish = &question->wish;
	AUTO(snapshot_s) policy = state_acquire(error);
	struct choice choice;

	if (!policy) {
		AUTO(snapshot_s) last = state_last();

		*ret = STANDING_NO_PROFILE;
		return last->lacks_profile;
	}
	if (!check_host_named(policy, wish->host, error))
		return false;
	const struct stanza *stanza =
		select_stanza(policy->config, wish->role == ROLE_CLIENT ? wish->host : NULL, error);
	if (!stanza)
		return false;

	const struct keyring *keyring = &stanza->keyring[wish->role];
	if (!select_identities(keyring, wish->name, wish->host, &choice, error))
		choice.count = 0;
	if (is_listed(keyring, &choice, wish->role, question->identity)) {
		*ret = STANDING_GRANTED;
	} else if (choice.count > 0) {
		*ret = STANDING_REPLACED;
	} else {
		*ret = STANDING_REMOVED;
		return true;
	}
	if (check_grant(caller, keyring, "", error))
		return true;
	*ret = STANDING_NOT_GRANTED;
	return error->status == TLSSEP_STATUS_DENIED;
}
