/* tlssep check: a stanza's own identities. */
#ifndef ADMIN_CHECK_KEYS_H
#define ADMIN_CHECK_KEYS_H

#include "cli/admin/findings.h"

void check_identities(const struct survey *survey, const struct stanza *stanza);

#endif
