/* Whether a caller may use a level's keys. This is the only place that decides it. */
#ifndef LOAD_GRANT_H
#define LOAD_GRANT_H

#include "decorator/policy/config.h"
#include "decorator/process/caller.h"

/* certpath names the key in the error. A name that cannot be looked up grants nothing. */
MUST_CHECK bool check_grant(const struct caller *caller, const struct keyring *keyring,
                            const char *certpath, struct error *error);

#endif
