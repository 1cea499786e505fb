/* The OCSP response that a server staples to its certificate. */
#ifndef WORKER_VERIFY_STAPLE_H
#define WORKER_VERIFY_STAPLE_H

#include "decorator/worker/verify/verification.h"

#include <openssl/ssl.h>

/* Judges what a server has stapled, or failed to. Fails with the reason for a veto. */
MUST_CHECK bool verify_staple(struct verification *verification, SSL *ssl, struct error *error);

#endif
