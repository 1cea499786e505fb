#include "cli/proxy/allow.h"

#include "cli/proxy/owner.h"

#include <pwd.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

/* star is the pattern's first. It must be the last segment of a path, after a whole authority. */
static bool is_uri_pattern(const char *pattern, const char *star)
{
	size_t scheme = strspn(pattern, LETTERS DIGITS "+-.");

	if (scheme == 0 || strncmp(pattern + scheme, "://", 3) != 0)
		return false;
	const char *authority = pattern + scheme + 3;
	return *authority != '/' && star > authority && strcmp(star - 1, "/*") == 0;
}

bool allow_name(struct allowed_names *allowed, const char *pattern, struct error *error)
{
	const char *star = strchr(pattern, '*');

	if (!*pattern || (star && !is_uri_pattern(pattern, star)))
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--allow takes one whole name, or a URI that ends in /*, not \"%s\"",
		            pattern);
	allowed->item[allowed->count++] = pattern;
	return true;
}

/* A segment "..", however it is written, would lead out of the path that was allowed. */
static bool stays_below(const char *path)
{
	if (strcasestr(path, "%2e"))
		return false;
	for (;;) {
		size_t length = strcspn(path, "/?#");

		if (length == 2 && strncmp(path, "..", 2) == 0)
			return false;
		if (!path[length])
			return true;
		path += length + 1;
	}
}

static bool matches(const char *pattern, const char *name)
{
	size_t fixed = strcspn(pattern, "*");

	if (!pattern[fixed])
		return strcmp(pattern, name) == 0;
	return strncmp(pattern, name, fixed) == 0 && name[fixed] && stays_below(name + fixed);
}

bool check_names(const struct allowed_names *allowed, tlssep_desc_t *tls, struct error *error)
{
	size_t size, count = 0;
	char *rest;

	if (allowed->count == 0)
		return true;
	tlssep_info(tls, TLSSEP_INFO_PEER_NAMES, NULL, 0, &size);
	AUTO_FREE char *names = calloc(1, size + 1);
	if (!names)
		return fail_memory(error);
	if (tlssep_info(tls, TLSSEP_INFO_PEER_NAMES, names, size + 1, NULL) != TLSSEP_STATUS_OK)
		return fail(error, TLSSEP_STATUS_DENIED,
		            "the client's certificate has no name for --allow to match");

	for (char *name = strtok_r(names, "\n", &rest); name; name = strtok_r(NULL, "\n", &rest)) {
		for (size_t i = 0; i < allowed->count; i++)
			if (matches(allowed->item[i], name))
				return true;
		count++;
	}
	/* By now, names holds only the first. */
	return fail(error, TLSSEP_STATUS_DENIED,
	            "the client \"%s\" is not among those of --allow%s", names,
	            count > 1 ? ", by any of its names" : "");
}

bool allow_user(struct allowed_users *allowed, const char *user, struct error *error)
{
	const struct passwd *account = getpwnam(user);
	bool is_number = *user && strspn(user, DIGITS) == strlen(user);
	unsigned long long number = strtoull(user, NULL, 10);

	if (account)
		number = account->pw_uid;
	else if (!is_number || number >= (uid_t)-1)
		return fail(error, TLSSEP_STATUS_INVALID, "--allow-user: there is no user \"%s\"",
		            user);
	allowed->item[allowed->count++] = (uid_t)number;
	return true;
}

bool check_user(const struct allowed_users *allowed, int client, const struct client_ends *ends,
                struct error *error)
{
	uid_t user;

	if (allowed->anyone)
		return true;
	if (!find_owner(client, ends, &user, error))
		return fail(error, TLSSEP_STATUS_DENIED,
		            "a client of unknown user needs --allow-anyone: %s", error->text);
	if (user == 0 || user == geteuid())
		return true;
	for (size_t i = 0; i < allowed->count; i++)
		if (allowed->item[i] == user)
			return true;
	return fail(error, TLSSEP_STATUS_DENIED,
	            "user %u may not use this listener without --allow-user", user);
}
