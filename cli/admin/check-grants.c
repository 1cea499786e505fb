#include "cli/admin/check-grants.h"

#include <grp.h>

#define NOBODY 65534

struct grantee {
	const struct keyring *keyring;
	const char *kind, *name;
	struct place place;
	const struct passwd *account;
};

static bool try_secret(const struct grantee *grantee, const char *path)
{
	if (!path || access(path, R_OK) < 0)
		return false;
	finding(WARNING, grantee->place, "%s \"%s\" can read %s directly, so it is not isolated",
	        grantee->kind, grantee->name, path);
	return true;
}

/* The kernel answers, so that access control lists count too. */
static void try_keys(const void *argument)
{
	const struct grantee *grantee = argument;
	struct error error;

	if (!become_user(grantee->account, &error)) {
		finding(UNCHECKED, grantee->place, "%s", error.text);
		return;
	}
	for (size_t i = 0; i < grantee->keyring->count; i++) {
		const struct identity *identity = &grantee->keyring->item[i];

		if (!try_secret(grantee, file_with_key(identity)))
			try_secret(grantee, identity->pinpath);
	}
}

static void check_user(const struct keyring *keyring, const char *name, struct place place)
{
	struct error error;
	const struct passwd *account = find_user(name, &error);

	if (!account)
		account_finding(place, &error);
	else if (account->pw_uid != 0)
		check_in_child(try_keys,
		               &(struct grantee){ keyring, "user", name, place, account });
}

static void check_group(const struct keyring *keyring, const char *name, struct place place)
{
	struct passwd stranger = { .pw_uid = NOBODY };
	struct error error;

	if (!find_group(name, &stranger.pw_gid, &error)) {
		account_finding(place, &error);
		return;
	}
	check_in_child(try_keys, &(struct grantee){ keyring, "group", name, place, &stranger });
	const struct group *group = getgrgid(stranger.pw_gid);
	for (size_t i = 0; group && group->gr_mem[i]; i++)
		check_user(keyring, group->gr_mem[i], place);
}

void check_exposure(const struct inspection *inspection, const struct stanza *stanza)
{
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct keyring *keyring = &stanza->keyring[role];

		if (!has_own_keyring(inspection->policy, stanza, role))
			continue;
		for (size_t i = 0; i < keyring->users.count; i++)
			check_user(keyring, keyring->users.item[i], keyring->users.place);
		for (size_t i = 0; i < keyring->groups.count; i++)
			check_group(keyring, keyring->groups.item[i], keyring->groups.place);
	}
}
