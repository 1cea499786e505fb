/* tlssep check: a stanza's own identities. */
#ifndef ADMIN_CHECK_KEYS_H
#define ADMIN_CHECK_KEYS_H

#include "cli/admin/findings.h"

void check_identities(const struct inspection *inspection, const struct stanza *stanza);

#endif
