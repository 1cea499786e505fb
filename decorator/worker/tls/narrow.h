/* Versions, cipher suites and groups: the system's OpenSSL policy, only ever tightened. */
#ifndef DECORATOR_WORKER_TLS_NARROW_H
#define DECORATOR_WORKER_TLS_NARROW_H

#include "decorator/pki/suites.h"

/* Starts OpenSSL, and makes a context that each process forked from here on takes for its first. */
MUST_CHECK bool suites_prepare(struct error *error);

/* Applies the floor and a narrowing to a context from suites_context(). */
MUST_CHECK bool suites_narrow(SSL_CTX *tls, const struct narrowing *narrowing, struct error *error);

/* The same for a context that only servers will use. */
MUST_CHECK bool suites_narrow_for_server(SSL_CTX *tls, const struct narrowing *narrowing,
                                         struct error *error);

#endif
