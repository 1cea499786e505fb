/* Which programs may do their own TLS: those named to tlssep run, and those that a stanza names. */
#ifndef PRELOAD_GUARD_EXEMPT_H
#define PRELOAD_GUARD_EXEMPT_H

#include <limits.h>
#include <stdbool.h>

/* The paths that were given to --exempt, with no symbolic links, joined by colons. */
#define EXEMPT_VARIABLE "TLSSEP_EXEMPT"

/* The end of each message about something that an exemption would allow. It takes the path. */
#define EXEMPT_ADVICE "to allow it, use --exempt %s or a stanza with exempt_from_run"

/* Both take an absolute path with no symbolic links. */
bool exempt_by_option(const char *program);

/* This starts a decorator and ends it again. If none can start, the answer is no. */
bool exempt_by_stanza(const char *program);

/* Either of the two, for any path to the program. Gives the path that an exemption must name. */
bool is_exempt(const char *path, char ret_program[static PATH_MAX]);

#endif
