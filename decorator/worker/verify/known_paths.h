/* The valid paths that have been found, so that a peer's signatures are not checked each time. */
#ifndef WORKER_VERIFY_KNOWN_PATHS_H
#define WORKER_VERIFY_KNOWN_PATHS_H

#include "decorator/worker/verify/trial.h"

/* A digest of all that a path's validity depends on, except the time and the CRLs. */
MUST_CHECK bool known_path_key(const struct trial *trial, const certificates *anchors, bool strict,
                               struct digest *ret, struct error *error);

/* Returns a chain for the caller to free, or NULL. */
certificates *known_path_get(struct digest *key);

/* The chain must have been verified just now. */
MUST_CHECK bool known_path_put(struct digest *key, certificates *chain, struct error *error);

/* When the first of its certificates expires, in seconds since 1970. */
int64_t chain_expires(const certificates *chain);

#endif
