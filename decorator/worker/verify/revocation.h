/* Holding a chain against CRLs. */
#ifndef WORKER_VERIFY_REVOCATION_H
#define WORKER_VERIFY_REVOCATION_H

#include "decorator/worker/verify/trial.h"

/*
 * Judges the verification's chain, and fails with the reason for a veto. passed holds the methods
 * that have passed. Adds the issuer to a chain that lacks it, if it was sent.
 */
MUST_CHECK bool check_crls(const struct trial *trial, unsigned passed, struct error *reason);

/*
 * Whether check_crls() would pass this chain, which has an issuer. *ret_revoked is set if the cause
 * of a failure is that a CRL lists one of its certificates.
 */
MUST_CHECK bool crls_admit(const struct trial *trial, certificates *chain, X509 **ret_revoked,
                           struct error *reason);

#endif
