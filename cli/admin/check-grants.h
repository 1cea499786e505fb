/* tlssep check: who can get at a stanza's own keys. */
#ifndef ADMIN_CHECK_GRANTS_H
#define ADMIN_CHECK_GRANTS_H

#include "cli/admin/findings.h"

/* Needs root. */
void check_exposure(const struct inspection *inspection, const struct stanza *stanza);

#endif
