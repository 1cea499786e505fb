/* Asking the decorator about a server, and finding the narrowest stanza that admits it. */
#ifndef ADMIN_SUGGEST_H
#define ADMIN_SUGGEST_H

#include "cli/admin/admin.h"

/* A line of TLSSEP_INFO_EXPLANATION. Fields that it lacks are empty. */
struct line {
	const char *kind, *what, *result, *reason;
};

struct inquiry {
	const char *target, *program, *profile, *user; /* as given; all but target may be NULL */
	const char *name; /* to verify in place of the target's, or NULL */
	tlssep_status_t status;
	char detail[sizeof(struct error)];
	certificates *chain;
	struct line lines[32];
	size_t line_count;
	char explanation[16384];
};

/* Connects under the policy in force. False if there is no verdict, but only status and detail. */
bool inquire(struct inquiry *inquiry);

/* The first such line, or NULL. what and result may be NULL for any. */
const struct line *find_line(const struct inquiry *inquiry, const char *kind, const char *what,
                             const char *result);

/* A drop-in that has been seen to admit the refused server; or NULL, and why there is none. */
char *suggest(const struct inquiry *refused, struct error *error);

#endif
