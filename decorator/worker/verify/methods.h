/* The methods that vote on a peer's chain. docs/trust.md says what each of them means. */
#ifndef WORKER_VERIFY_METHODS_H
#define WORKER_VERIFY_METHODS_H

#include "decorator/worker/verify/trial.h"

extern voter *const voters[METHOD_COUNT];

#endif
