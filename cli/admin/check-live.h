/* tlssep check: what candidate files would change for the programs that are running. */
#ifndef ADMIN_CHECK_LIVE_H
#define ADMIN_CHECK_LIVE_H

#include "cli/admin/candidates.h"

/* Each change is a note, since it may well be the purpose of the file. */
void check_live_contexts(const struct caller *caller, const struct candidates *candidates);

#endif
