/* The parts of tlssep check. */
#ifndef ADMIN_CHECK_H
#define ADMIN_CHECK_H

#include "cli/admin/admin.h"

/* The worst finding is the exit status, numbered as monitors expect. A note does not count. */
enum severity { NOTE, WARNING, ERROR, UNCHECKED };

/* check.c */

extern const struct config *policy;
extern int64_t horizon; /* what expires before this time is worth a warning */

/* Prints a line. place is left out if its line is 0. */
void finding(enum severity severity, struct place place, const char *format, ...) PRINTF(3, 4);

/* Runs a check in a child, which may change its user, and takes over its worst finding. */
void check_in_child(void (*check)(const void *), const void *argument);

/* Calls check for the top level and each stanza. */
void each_stanza(void (*check)(const struct stanza *));

/* False for what a stanza only inherits, which is checked at the top level. */
#define IS_OWN(stanza, list) \
	((stanza) == &policy->top || (stanza)->list.item != policy->top.list.item)

/* check-keys.c */

void check_identities(const struct stanza *stanza);

/* Needs root. */
void check_exposure(const struct stanza *stanza);

/* check-trust.c */

void check_trust(const struct stanza *stanza);
void check_conflicts(const struct stanza *stanza);

#endif
