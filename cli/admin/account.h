/* Seeing the system as someone else does: a user, or the decorator. */
#ifndef ADMIN_ACCOUNT_H
#define ADMIN_ACCOUNT_H

#include "cli/admin/admin.h"

#include "decorator/load/accounts.h"
#include "decorator/load/files.h"

#include <pwd.h>

/*
 * By name or number, and valid until the next call. A number needs no entry, and then has no
 * groups. If there is no such user the status is INVALID, and any other means that the look-up
 * failed.
 */
const struct passwd *find_user(const char *user, struct error *error);
MUST_CHECK bool find_group(const char *group, gid_t *ret, struct error *error);

/* For good, with that user's groups. */
MUST_CHECK bool become_user(const struct passwd *user, struct error *error);

/* A caller with the mode and the policy that a decorator would have if we started one. */
struct caller usual_caller(void);

static inline bool is_isolated(const struct caller *caller)
{
	return caller->mode != TLSSEP_MODE_SAME_USER;
}

/* If the caller is isolated, becomes the tlssep user for good, which takes root. */
MUST_CHECK bool become_decorator(const struct caller *caller, struct error *error);

/* Runs a function in a child, which may change its user. Gives its result, or -1. */
int in_child(int (*function)(const void *), const void *argument);

/* A caller for reading our own files, wherever they are and whoever owns them. */
extern const struct caller ourselves;
MUST_CHECK bool read_own_file(const char *path, struct file *ret, struct error *error);

#endif
