/* Where clients are sent, with addresses that stay current as a name comes, moves and goes. */
#ifndef PROXY_TARGET_H
#define PROXY_TARGET_H

#include "cli/proxy/endpoint.h"

struct target;

/* text is as for endpoint_parse(). Looks no name up. A target lasts as long as the process. */
struct target *target_new(const char *text, struct error *error);

const char *target_text(const struct target *target);

/* Begins to look each name up, so that a mistake shows before the first client comes. */
void targets_start(void);

/* Takes in the look-ups that have ended. Each wakes the loop when it does. */
void targets_collect(void);

enum target_state {
	TARGET_KNOWN,   /* *ret is a copy of its addresses, for the caller to free */
	TARGET_PENDING, /* a look-up is under way: ask again */
	TARGET_UNKNOWN  /* error says why */
};

/* Never waits. */
MUST_CHECK enum target_state target_addresses(struct target *target, struct addresses **ret,
                                              struct error *error);

#endif
