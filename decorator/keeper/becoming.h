/* The setting root_becomes, for a server that starts as root and then serves as another user. */
#ifndef KEEPER_BECOMING_H
#define KEEPER_BECOMING_H

#include "decorator/policy/config.h"
#include "decorator/process/caller.h"

/*
 * If the caller is root and one of its stanzas has the setting, gives the caller that user's id and
 * groups in place of its own. No other thread may exist yet.
 */
MUST_CHECK bool apply_root_becomes(const struct config *config, struct caller *caller,
                                   struct error *error);

#endif
