/* Which clients a proxy admits: by their certificate's names for serve, by user for connect. */
#ifndef PROXY_ALLOW_H
#define PROXY_ALLOW_H

#include "cli/proxy/endpoint.h"

/* Each list needs room for all that will be added to it. */

struct allowed_names {
	size_t count;
	const char **item;
};

/* pattern is a whole name, or a URI whose last segment is a star. It must outlive the list. */
MUST_CHECK bool allow_name(struct allowed_names *allowed, const char *pattern, struct error *error);

/* An empty list admits every client. */
MUST_CHECK bool check_names(const struct allowed_names *allowed, tlssep_desc_t *tls,
                            struct error *error);

/* Root and our own user need not be listed. */
struct allowed_users {
	bool anyone;
	size_t count;
	uid_t *item;
};

/* user is a name or a number. */
MUST_CHECK bool allow_user(struct allowed_users *allowed, const char *user, struct error *error);

MUST_CHECK bool check_user(const struct allowed_users *allowed, int client,
                           const struct client_ends *ends, struct error *error);

#endif
