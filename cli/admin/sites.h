/*
 * The drop-in that puts several sites behind one profile. Each site is one line of its list of
 * identities, and tlssep identity add touches no other line but to add root_becomes.
 */
#ifndef ADMIN_SITES_H
#define ADMIN_SITES_H

#include "cli/admin/identity-files.h"

#include "decorator/policy/config.h"

#define SITES_PREFIX DROP_INS "/sites-"

struct site {
	const char *profile, *name;
	const struct strings *hosts, *users, *groups;
	bool signing;
	const char *root_becomes; /* may be NULL */
};

/* Gives the new text of the drop-in at ret->path. It has no data if the installed one can stay. */
MUST_CHECK bool compose_sites(const struct site *site, struct file *ret, struct error *error);

/* Whether the identity is a site of any profile. */
bool is_site(const char *name);

/*
 * Gives the drop-in's text without the identity's line, or NULL if no site is left. False if that
 * would lose an edit, or for lack of memory.
 */
MUST_CHECK bool without_site(const struct file *old, const char *name, char **ret);

#endif
