/* Telling a certificate's successor from another site's certificate. */
#ifndef ADMIN_RENEWAL_H
#define ADMIN_RENEWAL_H

#include "cli/admin/admin.h"

/* Whether a certificate shares a name with the first one in the installed file. */
MUST_CHECK bool check_renewal(const char *installed, X509 *renewed, struct error *error);

#endif
