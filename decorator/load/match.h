/* Whether a stanza's path, profile and user select a program. */
#ifndef LOAD_MATCH_H
#define LOAD_MATCH_H

#include "decorator/load/accounts.h"
#include "decorator/policy/config.h"
#include "decorator/process/caller.h"

/* What a caller says that it is. This selects stanzas, and grants nothing. */
struct program {
	const char *path;    /* may be NULL */
	const char *profile; /* may be NULL */
	void *matched_paths; /* begins as NULL */
};

MUST_CHECK enum tristate stanza_selects(const struct stanza *stanza, const struct caller *caller,
                                        struct program *program, struct error *error);

#endif
