/* What tlssep check looks at, and how it reports what it finds. */
#ifndef ADMIN_FINDINGS_H
#define ADMIN_FINDINGS_H

#include "cli/admin/account.h"

#include "decorator/load/hardware.h"

struct inspection {
	const struct caller *caller;
	const struct config *policy; /* without its faulty stanzas */
	int64_t horizon;             /* what expires before this time is worth a warning */
	struct hardware *hardware;   /* and through it, the store */
};

/* False for a list that a stanza only inherits, which is checked at the top level. */
#define IS_OWN(inspection, stanza, list) \
	((stanza) == &(inspection)->policy->top || \
	 (stanza)->list.item != (inspection)->policy->top.list.item)

/* The worst finding is the exit status, numbered as monitors expect. A note does not count. */
enum severity { NOTE, WARNING, ERROR, UNCHECKED };

#define NOWHERE ((struct place){ NULL, 0 })

/* Prints a line. place is left out if its line is 0. */
void finding(enum severity severity, struct place place, const char *format, ...) PRINTF(3, 4);

/* For the error of find_user() or find_group(). A failed look-up is worse than an unknown name. */
void account_finding(struct place place, const struct error *error);

/* Call the first before any finding, for --json, and the second after the last in any case. */
void findings_begin_json(void);
void findings_end(void);

enum severity worst_finding(void);

/* Runs a check in a child, which may change its user, and takes over its worst finding. */
void check_in_child(void (*check)(const void *), const void *argument);

#endif
