/* tlssep identity remove: undoes tlssep identity add, and nothing that was written by hand. */
#ifndef ADMIN_IDENTITY_REMOVE_H
#define ADMIN_IDENTITY_REMOVE_H

#include "cli/admin/identity-order.h"

enum exit_code remove_identity(const struct order *order);

#endif
