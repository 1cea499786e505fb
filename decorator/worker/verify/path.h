/* Paths from a peer's certificate to an anchor. */
#ifndef WORKER_VERIFY_PATH_H
#define WORKER_VERIFY_PATH_H

#include "decorator/worker/verify/trial.h"

/* Those of the policy's anchors that could end this peer's chain. */
certificates *find_anchors(const struct trial *trial, struct error *reason);

/* A search for a path from the leaf to any of the anchors. Each method has its own. */
X509_STORE_CTX *path_new(const struct trial *trial, certificates *anchors, struct error *reason);

/* Checks signatures, dates and purpose. The verification keeps the longest chain that passes. */
MUST_CHECK bool path_check(const struct trial *trial, X509_STORE_CTX *path, struct error *reason);

#endif
