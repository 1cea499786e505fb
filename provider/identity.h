/* The keeper's keys, through the signing calls of tlssep.h. */
#ifndef PROVIDER_IDENTITY_H
#define PROVIDER_IDENTITY_H

#include "channel/reference.h"
#include "provider/core.h"

/* For the host of a struct core. */
extern const struct standin_host identity_host;

/* Opens the current key that a reference names. The first for a profile starts its decorator. */
MUST_CHECK bool identity_open(const struct core *core, const struct reference *reference,
                              struct standin *ret);

#endif
