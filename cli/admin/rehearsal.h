/* tlssep check: trying a stanza's suites and keys under the system's OpenSSL policy. */
#ifndef ADMIN_REHEARSAL_H
#define ADMIN_REHEARSAL_H

#include "cli/admin/admin.h"

#include "decorator/load/identity.h"

/* Whether min_version, ciphers and key_exchange leave anything to shake hands with. */
MUST_CHECK bool rehearse_suites(const struct stanza *stanza, struct error *error);

/* Makes a handshake in memory. A key in hardware only signs, which also tries its PIN. */
MUST_CHECK bool rehearse_identity(const struct stanza *stanza, struct credential *credential,
                                  enum role role, struct error *error);

#endif
