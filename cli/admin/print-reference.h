/* tlssep identity reference: prints what a server's key file holds in place of a key. */
#ifndef ADMIN_PRINT_REFERENCE_H
#define ADMIN_PRINT_REFERENCE_H

#include "cli/admin/admin.h"

/*
 * name is the one that tlssep identity add was given, or the name of an identity in the policy.
 * profile may be NULL, unless several stanzas have such an identity.
 */
enum exit_code print_reference(const char *name, const char *profile);

#endif
