/* What the options of tlssep disconnect select. All that are given must match. */
#ifndef CLI_STATUS_SELECTION_H
#define CLI_STATUS_SELECTION_H

#include "cli/status/survey.h"

struct selection {
	const char *peer, *identity, *profile; /* each may be NULL */
	bool has_user;
	uint32_t user;
	uint32_t pid; /* or 0 */
};

/* Exits after bad usage. */
struct selection read_selection(int argc, char **argv);

/* A context whose keeper is silent is selected unless its user rules it out. */
bool selects_context(const struct selection *selection, const struct live_context *context);
bool selects_worker(const struct selection *selection, const struct live_context *context,
                    const struct live_worker *worker);

/* Only for a selection that names an identity. */
bool selects_key(const struct selection *selection, const struct usage_facts *usage);

#endif
