/* tlssep identity list: every identity that the policy names, and any installed one that it does
 * not. */
#ifndef ADMIN_IDENTITY_LIST_H
#define ADMIN_IDENTITY_LIST_H

#include "cli/admin/account.h"

enum exit_code list_identities(const struct caller *caller, bool json);

#endif
