/* The methods that vote on a peer's chain. docs/trust.md says what each of them means. */
#ifndef WORKER_VERIFY_METHODS_H
#define WORKER_VERIFY_METHODS_H

#include "decorator/worker/verify/trial.h"

extern voter *const voters[METHOD_COUNT];

/* Fetches the host's stored key, if the policy lists first-use. */
MUST_CHECK bool first_use_look_up(struct verification *verification, struct error *error);

/* Stores a new host's key, now that it has proved to hold it. */
MUST_CHECK bool first_use_commit(struct verification *verification, const X509 *leaf,
                                 struct error *error);

#endif
