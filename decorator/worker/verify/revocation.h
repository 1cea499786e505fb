/* CRLs and stapled OCSP responses. Whatever fails here is a veto. */
#ifndef WORKER_VERIFY_REVOCATION_H
#define WORKER_VERIFY_REVOCATION_H

#include "decorator/worker/verify/trial.h"

/* Fails with the reason for a veto. Adds the issuer to a chain that lacks it, if it was sent. */
MUST_CHECK bool check_crls(const struct trial *trial, unsigned passed, struct error *reason);

/* Judges what a server has stapled, or failed to. */
MUST_CHECK bool verify_staple(struct verification *verification, SSL *ssl, struct error *error);

#endif
