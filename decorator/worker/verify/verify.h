/* The vote on a peer's chain. It replaces OpenSSL's verdict, and no option leads around it. */
#ifndef WORKER_VERIFY_VERIFY_H
#define WORKER_VERIFY_VERIFY_H

#include "decorator/worker/verify/verification.h"

/* presented is what OpenSSL gives to the callback of SSL_CTX_set_cert_verify_callback(). */
MUST_CHECK bool verify_peer(struct verification *verification, X509_STORE_CTX *presented,
                            struct error *error);

#endif
