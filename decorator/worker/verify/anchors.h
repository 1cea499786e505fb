/* The policy's anchors, which a worker fetches from the keeper by subject. */
#ifndef WORKER_VERIFY_ANCHORS_H
#define WORKER_VERIFY_ANCHORS_H

#include "decorator/worker/verify/trial.h"

/* At a worker's first handshake, has the keeper load the anchors while the hellos travel. */
void prefetch_anchors(const struct trust *trust);

/* Those of the policy's anchors that could end this peer's chain. May wait for the keeper. */
certificates *find_anchors(const struct trial *trial, struct error *reason);

#endif
