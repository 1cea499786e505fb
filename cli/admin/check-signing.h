/* What tlssep check finds about signing and root_becomes. */
#ifndef ADMIN_CHECK_SIGNING_H
#define ADMIN_CHECK_SIGNING_H

#include "cli/admin/findings.h"

void check_signing(const struct inspection *inspection, const struct stanza *stanza);

#endif
