/* The search for a valid path from a peer's certificate to an anchor. docs/chains.md explains it.
 */
#ifndef WORKER_VERIFY_PATH_H
#define WORKER_VERIFY_PATH_H

#include "decorator/worker/verify/trial.h"

struct path_goal {
	certificates *anchors; /* may be NULL if there are TLSA records */
	SSL_DANE *dane;        /* the TLSA records that the path must match, or NULL */
	bool strict;           /* The rules of strict.h apply. */
};

/*
 * Succeeds if any path is valid, and leaves it in the verification unless that has a longer one.
 * A path that the CRLs refuse is taken only if there is no other, and check_crls() then vetoes it.
 * May wait for the keeper.
 */
MUST_CHECK bool path_find(const struct trial *trial, struct path_goal goal, struct error *reason);

#endif
