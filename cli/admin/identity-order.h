/* The command line of tlssep identity. */
#ifndef ADMIN_IDENTITY_ORDER_H
#define ADMIN_IDENTITY_ORDER_H

#include "cli/admin/identity-files.h"

#include "decorator/policy/config.h"

enum verb { VERB_ADD, VERB_LIST, VERB_REFERENCE, VERB_REMOVE, VERB_COUNT };

struct order {
	enum verb verb;
	struct caller caller;
	const char *name, *cert, *key;
	struct stanza selectors;
	struct strings users, groups, sites, units;
	bool client, renew, signing, drop_old_keys;
	bool json;
	bool describes_stanza;
	char pair_path[PATH_MAX], drop_in_path[PATH_MAX];
	struct file drop_in; /* its data is NULL if the installed one stays */
};

/* Fills in an order that is all zeros, or exits if the words do not go together. */
void read_order(int argc, char **argv, struct order *order);

/* Whether an order to add or remove names what exists, and we have the right to carry it out. */
MUST_CHECK bool check_order(const struct order *order, struct error *error);

#endif
