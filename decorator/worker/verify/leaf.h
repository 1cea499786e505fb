/* What is asked of a certificate whose own key is trusted, with no path to an anchor. */
#ifndef WORKER_VERIFY_LEAF_H
#define WORKER_VERIFY_LEAF_H

#include "decorator/worker/verify/trial.h"

/* Checks the dates, the purpose and the strength of the key. */
MUST_CHECK bool check_leaf(const struct trial *trial, struct error *reason);

/*
 * The vote on a key that the policy pins, or that first-use has stored. In a stanza for one exact
 * host, the key stands for the name and the dates.
 */
enum vote vote_on_known_key(const struct trial *trial, struct error *reason);

#endif
