/* Which stanza, and which of its identities, a connection gets. */
#ifndef POLICY_SELECT_H
#define POLICY_SELECT_H

#include "decorator/policy/config.h"

#define IDENTITIES_MAX 4 /* offered together, one for each type of key */

/*
 * The config must hold only stanzas whose path, profile and user match the caller. host is the
 * plain name that a client expects, or NULL for a server. Fails if any stanza that matches is
 * faulty, even one that is outranked, since the fault may be a misspelt selector.
 */
const struct stanza *select_stanza(const struct config *config, const char *host,
                                   struct error *error);

/* If not, every host gets the same stanza and identities. */
bool hosts_matter(const struct config *config);

/* Fills in a keyring's labels. room must hold count_labels() of them. */
size_t count_labels(const struct keyring *keyring);
void index_keyring(struct keyring *keyring, struct label *room);

struct choice {
	const struct identity *item[IDENTITIES_MAX];
	size_t count;
};

/* By name if one is given, else by host, which may be NULL too. The choice may be empty. */
MUST_CHECK bool select_identities(const struct keyring *keyring, const char *name, const char *host,
                                  struct choice *ret, struct error *error);

#endif
