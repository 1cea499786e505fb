#include "decorator/load/accounts.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

#define ENTRY_MIN ((size_t)4096)
#define ENTRY_MAX ((size_t)64 * 1024 * 1024) /* A group's entry lists all its members. */

bool parse_id(const char *text, id_t *ret)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long long number = strtoull(text, NULL, 10);

	*ret = (id_t)number;
	return digits > 0 && !text[digits] && number < (id_t)-1;
}

struct query {
	const char *name;
	id_t id;
	bool found;
	bool has_that_name; /* after ask_by_uid() */
};

/* Each of these makes one call to the C library, and returns its error number. */
typedef int asker(struct query *query, char *buffer, size_t size);

static int ask_user(struct query *query, char *buffer, size_t size)
{
	struct passwd entry, *found = NULL;
	int failure = getpwnam_r(query->name, &entry, buffer, size, &found);

	query->found = found;
	if (found)
		query->id = entry.pw_uid;
	return failure;
}

static int ask_group(struct query *query, char *buffer, size_t size)
{
	struct group entry, *found = NULL;
	int failure = getgrnam_r(query->name, &entry, buffer, size, &found);

	query->found = found;
	if (found)
		query->id = entry.gr_gid;
	return failure;
}

static int ask_by_uid(struct query *query, char *buffer, size_t size)
{
	struct passwd entry, *found = NULL;
	int failure = getpwuid_r(query->id, &entry, buffer, size, &found);

	query->found = found;
	query->has_that_name = found && strcmp(entry.pw_name, query->name) == 0;
	return failure;
}

static enum tristate look_up(asker *ask, const char *kind, struct query *query, struct error *error)
{
	int failure = ERANGE;

	for (size_t size = ENTRY_MIN; failure == ERANGE && size <= ENTRY_MAX; size *= 4) {
		AUTO_FREE char *buffer = malloc(size);

		failure = buffer ? ask(query, buffer, size) : ENOMEM;
	}
	if (query->found)
		return IS_TRUE;
	if (failure == 0 || failure == ENOENT || failure == ESRCH)
		return IS_FALSE;

	error_set(error, TLSSEP_STATUS_SYSTEM, "cannot look up the %s \"%s\"", kind, query->name);
	errno = failure;
	error_set_errno(error, error->text);
	return IS_UNKNOWN;
}

static enum tristate find_id(asker *ask, const char *kind, const char *name, id_t *ret,
                             struct error *error)
{
	struct query query = { .name = name };

	if (parse_id(name, ret))
		return IS_TRUE;
	enum tristate exists = look_up(ask, kind, &query, error);
	*ret = query.id;
	return exists;
}

enum tristate find_uid(const char *user, uid_t *ret, struct error *error)
{
	return find_id(ask_user, "user", user, ret, error);
}

enum tristate find_gid(const char *group, gid_t *ret, struct error *error)
{
	return find_id(ask_group, "group", group, ret, error);
}

enum tristate is_user(const char *user, uid_t uid, struct error *error)
{
	struct query query = { .name = user, .id = uid };
	uid_t found;
	enum tristate exists = find_uid(user, &found, error);

	if (exists == IS_UNKNOWN)
		return IS_UNKNOWN;
	if (exists == IS_TRUE)
		return found == uid ? IS_TRUE : IS_FALSE;

	/*
	 * nss-systemd says "no such user" when its service is down, and the C library drops the
	 * failure of any source but the last. So we believe it only if the uid is somebody else's.
	 */
	exists = look_up(ask_by_uid, "user", &query, error);
	if (exists == IS_TRUE)
		return query.has_that_name ? IS_TRUE : IS_FALSE;
	if (exists == IS_FALSE)
		error_set(error, TLSSEP_STATUS_DENIED,
		          "cannot look up the user \"%s\": neither that name nor uid %u is known, "
		          "so the user database may be down",
		          user, uid);
	return IS_UNKNOWN;
}
