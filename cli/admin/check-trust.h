/* tlssep check: whom a stanza is for, whom it trusts, and the files that say so. */
#ifndef ADMIN_CHECK_TRUST_H
#define ADMIN_CHECK_TRUST_H

#include "cli/admin/findings.h"

void check_trust(const struct inspection *inspection, const struct stanza *stanza);
void check_conflicts(const struct inspection *inspection, const struct stanza *stanza);

#endif
