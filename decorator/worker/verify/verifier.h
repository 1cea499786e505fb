/* OpenSSL's verifier: how we set it up, and its refusals in our words. */
#ifndef WORKER_VERIFY_VERIFIER_H
#define WORKER_VERIFY_VERIFIER_H

#include "decorator/worker/verify/trial.h"

/* A verifier for the peer's certificate. It can run once, and borrows the two stacks. */
X509_STORE_CTX *verifier_new(const struct trial *trial, certificates *issuers,
                             certificates *anchors, struct error *error);

/* The rest take a verifier that has failed. */

/* Whether it found no way to an anchor, and so judged nothing else. */
bool verifier_found_no_anchor(X509_STORE_CTX *verifier);

/* Whether there are signs that the peer has left out an intermediate certificate. */
bool verifier_lacks_intermediate(const struct trial *trial, X509_STORE_CTX *verifier);

void verifier_describe(const struct trial *trial, X509_STORE_CTX *verifier, struct error *ret);

#endif
