/* OpenSSL's contexts, with the callbacks that lead into the rest of the worker. */
#ifndef WORKER_TLS_CONTEXT_H
#define WORKER_TLS_CONTEXT_H

#include "decorator/pki/suites.h"

/* The result belongs to a cache, so use it at once. */
SSL_CTX *context_for(enum role role, struct narrowing narrowing, struct error *error);

#endif
