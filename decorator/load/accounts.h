/* Users and groups by name. A look-up that fails is never taken for "there is none". */
#ifndef LOAD_ACCOUNTS_H
#define LOAD_ACCOUNTS_H

#include "channel/error.h"

#include <sys/types.h>

/* With IS_UNKNOWN, the error says what stood in the way. */
enum tristate { IS_FALSE, IS_TRUE, IS_UNKNOWN };

MUST_CHECK bool parse_id(const char *text, id_t *ret);

/* Whether there is such an account. A number always stands for one. */
MUST_CHECK enum tristate find_uid(const char *user, uid_t *ret, struct error *error);
MUST_CHECK enum tristate find_gid(const char *group, gid_t *ret, struct error *error);

/* Whether a name or a number stands for this uid. */
MUST_CHECK enum tristate is_user(const char *user, uid_t uid, struct error *error);

#endif
