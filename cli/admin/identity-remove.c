#include "cli/admin/identity-remove.h"

#include "cli/admin/account.h"
#include "cli/admin/drop-in.h"
#include "cli/admin/read-policy.h"
#include "cli/admin/signing-files.h"
#include "cli/admin/sites.h"

#include <string.h>

/* Takes the identity out of a file of the policy or, unless for_real, sees that we could. */
static bool take_out(const struct order *order, const char *path, bool for_real,
                     struct error *error)
{
	AUTO_FILE old = { 0 };
	AUTO_FREE char *rest = NULL;
	bool can = false;

	if (!read_own_file(path, &old, error))
		return false;
	if (strcmp(path, order->drop_in_path) == 0)
		can = is_unedited_drop_in(&old);
	else if (strncmp(path, SITES_PREFIX, strlen(SITES_PREFIX)) == 0)
		can = without_site(&old, order->name, &rest);
	if (!can)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "nothing was changed: %s names this identity, and has been written or "
		            "edited by hand; take the identity out of it first",
		            path);
	if (!for_real)
		return true;
	if (!rest)
		return delete_file(path, error);
	if (!replace_file(path, rest, strlen(rest), FOR_EVERYONE, DROP_INS, error))
		return false;
	printf("Took the site out of %s.\n", path);
	return true;
}

static bool take_out_of_keyring(const struct order *order, const struct keyring *keyring,
                                bool for_real, struct error *error)
{
	for (size_t i = 0; i < keyring->count; i++) {
		const struct identity *identity = &keyring->item[i];
		bool is_it = strcmp(identity->certpath, order->pair_path) == 0 ||
		             strcmp(identity->privkeypath, order->pair_path) == 0;

		if (is_it && !take_out(order, identity->policy_file, for_real, error))
			return false;
	}
	return true;
}

/* A faulty stanza may name the identity, and would need it once it is mended. */
static bool take_out_of_policy(const struct order *order, const struct config *config,
                               bool for_real, struct error *error)
{
	for (size_t i = 0; i <= config->stanza_count; i++) {
		const struct stanza *stanza = config_level(config, i);

		if (stanza->fault)
			return fail(error, TLSSEP_STATUS_CONFIG, "nothing was changed: %s",
			            stanza->fault->text);
		for (enum role role = 0; role < ROLE_COUNT; role++)
			if (has_own_keyring(config, stanza, role) &&
			    !take_out_of_keyring(order, &stanza->keyring[role], for_real, error))
				return false;
	}
	return true;
}

/* The pair goes last, so that no stanza names a missing file, and a second run can finish the job.
 */
static bool remove_all(const struct order *order, struct error *error)
{
	AUTO_CLOSE int lock = lock_identities(error);

	if (lock < 0)
		return false;
	AUTO(config_s) config = policy_read(&order->caller, NULL, NULL, error);
	if (!config || !take_out_of_policy(order, config, false, error))
		return false;
	return take_out_of_policy(order, config, true, error) &&
	       delete_signing_files(order->name, error) && delete_file(order->pair_path, error);
}

enum exit_code remove_identity(const struct order *order)
{
	struct error error;

	if (!check_order(order, &error))
		return refuse_with(&error);
	if (file_absent(order->pair_path))
		return refuse(EXIT_OTHER, "no identity has been added as %s", order->name);
	return remove_all(order, &error) ? EXIT_OK : refuse_with(&error);
}
