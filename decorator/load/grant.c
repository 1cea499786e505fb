#include "decorator/load/grant.h"

#include "decorator/load/accounts.h"

#include <string.h>

static bool has_gid(const struct caller *caller, gid_t gid)
{
	for (size_t i = 0; i < caller->group_count; i++)
		if (caller->groups[i] == gid)
			return true;
	return false;
}

/* If not, *cause may have been replaced with a better one than that nobody lists the caller. */
static bool is_listed(const struct caller *caller, const struct keyring *keyring,
                      struct error *cause)
{
	for (size_t i = 0; i < keyring->users.count; i++)
		if (is_user(keyring->users.item[i], caller->uid, cause) == IS_TRUE)
			return true;
	for (size_t i = 0; i < keyring->groups.count; i++) {
		const char *group = keyring->groups.item[i];
		gid_t gid;
		enum tristate exists = find_gid(group, &gid, cause);

		if (exists == IS_TRUE && has_gid(caller, gid))
			return true;
		if (exists == IS_FALSE && cause->status == TLSSEP_STATUS_DENIED)
			error_set(cause, TLSSEP_STATUS_DENIED,
			          "users and groups beside it do not list them, and the group "
			          "\"%s\" is not known",
			          group);
	}
	return false;
}

bool check_grant(const struct caller *caller, const struct keyring *keyring, const char *certpath,
                 struct error *error)
{
	struct error cause = { TLSSEP_STATUS_DENIED,
		               "users and groups beside it do not list them" };

	/* In this mode we can read only what the caller can. */
	if (caller->mode == TLSSEP_MODE_SAME_USER)
		return true;
	/* The socket is the grant, and a uid from a container means nothing here: not even 0. */
	if (caller->bound_profile) {
		if (keyring->profile && strcmp(keyring->profile, caller->bound_profile) == 0)
			return true;
		return fail(error, TLSSEP_STATUS_DENIED,
		            "this socket may not use the key of %s: its profile does not name it",
		            certpath);
	}
	if (caller->uid == 0 || is_listed(caller, keyring, &cause))
		return true;
	return fail(error, cause.status, "this user may not use the key of %s: %s", certpath,
	            cause.text);
}
