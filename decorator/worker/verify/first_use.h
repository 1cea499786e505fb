/* The method first-use, which trusts the key that a host had when it was first seen. */
#ifndef WORKER_VERIFY_FIRST_USE_H
#define WORKER_VERIFY_FIRST_USE_H

#include "decorator/worker/verify/trial.h"

/* Fetches the host's stored key, if the policy lists first-use. */
MUST_CHECK bool first_use_look_up(struct verification *verification, struct error *error);

voter vote_first_use;

/* Stores a new host's key, now that the host has proved that it holds it. */
MUST_CHECK bool first_use_commit(struct verification *verification, const X509 *leaf,
                                 struct error *error);

#endif
