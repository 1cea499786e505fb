/*
 * An OpenSSL provider whose keys are a public key and a number. It passes each message to the
 * keeper to be signed. It lives in a library context of its own, so that OpenSSL never picks it
 * for any other key.
 */
#ifndef WORKER_TLS_PROVIDER_H
#define WORKER_TLS_PROVIDER_H

#include "decorator/rpc/questions.h"

/* A key with this public part, whose signatures the keeper makes. It signs only in a task. */
EVP_PKEY *provider_key(EVP_PKEY *public, const struct offered_identity *identity);

#endif
