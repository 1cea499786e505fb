#include "decorator/keeper/becoming.h"

#include "decorator/load/accounts.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <string.h>

static bool become(const struct stanza *stanza, struct caller *caller, struct error *error)
{
	static gid_t groups[1 + NGROUPS_MAX];
	int count = COUNT(groups);
	uid_t uid;

	if (find_uid(stanza->root_becomes, &uid, error) != IS_TRUE)
		return fail_at(error, stanza->place, "root_becomes names \"%s\", who is not known",
		               stanza->root_becomes);
	const struct passwd *account = getpwuid(uid);
	if (!account || getgrouplist(account->pw_name, account->pw_gid, groups, &count) < 0)
		count = 0;
	caller->uid = uid;
	caller->groups = groups;
	caller->group_count = (size_t)count;
	return true;
}

/* An outranked stanza counts too, so that adding a narrower one never gives root's rights back. */
bool apply_root_becomes(const struct config *config, struct caller *caller, struct error *error)
{
	const struct stanza *found = NULL;

	/* In same-user mode, and on a socket that is bound to a profile, a uid grants nothing. */
	if (caller->uid != 0 || caller->mode == TLSSEP_MODE_SAME_USER || caller->bound_profile)
		return true;
	for (size_t i = 0; i < config->stanza_count; i++) {
		const struct stanza *stanza = &config->stanzas[i];

		if (!stanza->root_becomes)
			continue;
		if (found && strcmp(found->root_becomes, stanza->root_becomes) != 0)
			return fail_at(error, stanza->place,
			               "root_becomes differs from that at %s:%u", found->place.file,
			               found->place.line);
		found = stanza;
	}
	return !found || become(found, caller, error);
}
