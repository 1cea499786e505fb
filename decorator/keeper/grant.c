/* Whether our caller may use a level's keys. This is the only place that decides it. */
#include "decorator/keeper/keeper.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

bool parse_id(const char *text, id_t *ret)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long long number = strtoull(text, NULL, 10);

	*ret = (id_t)number;
	return digits > 0 && !text[digits] && number < (id_t)-1;
}

bool is_caller(const char *user)
{
	id_t id;
	bool numeric = parse_id(user, &id);

	errno = 0;
	if (numeric)
		return id == served.caller.uid;
	const struct passwd *entry = getpwnam(user);
	if (entry || errno == ENOENT || errno == ESRCH)
		errno = 0;
	return entry && entry->pw_uid == served.caller.uid;
}

static bool is_callers_group(const char *group)
{
	id_t id;

	if (!parse_id(group, &id)) {
		const struct group *entry = getgrnam(group);

		if (!entry)
			return false;
		id = entry->gr_gid;
	}
	for (size_t i = 0; i < served.caller.group_count; i++)
		if (served.caller.groups[i] == id)
			return true;
	return false;
}

/* A name that cannot be resolved, for whatever reason, grants nothing. */
bool granted(const struct keyring *keyring)
{
	const struct caller *caller = &served.caller;

	/* We can read only what the caller can. */
	if (caller->mode == TLSSEP_MODE_SAME_USER)
		return true;
	/* The socket is the grant, and a uid from a container means nothing here: not even 0. */
	if (caller->bound_profile)
		return keyring->profile && strcmp(keyring->profile, caller->bound_profile) == 0;
	if (caller->uid == 0)
		return true;
	for (size_t i = 0; i < keyring->users.count; i++)
		if (is_caller(keyring->users.item[i]))
			return true;
	for (size_t i = 0; i < keyring->groups.count; i++)
		if (is_callers_group(keyring->groups.item[i]))
			return true;
	return false;
}
