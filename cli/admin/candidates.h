/* The options --candidate and --drop-in, which try files that are not installed yet. */
#ifndef ADMIN_CANDIDATES_H
#define ADMIN_CANDIDATES_H

#include "cli/admin/account.h"

#include "decorator/policy/config.h"

struct candidates {
	struct file main_file, drop_in; /* each has data only if it was given */
};

/* Reads the file that optarg names into one of those two, or exits. */
void read_candidate(const struct caller *caller, struct candidates *candidates, bool is_drop_in);

static inline bool has_candidates(const struct candidates *candidates)
{
	return candidates->main_file.data || candidates->drop_in.data;
}

/* As policy_read(). */
struct config *policy_with(const struct caller *caller, const struct candidates *candidates,
                           struct error *error);

/* Puts the candidates in force for the decorators that this process starts, and for no others. */
MUST_CHECK bool stage_candidates(const struct caller *caller, const struct candidates *candidates,
                                 struct error *error);

#endif
