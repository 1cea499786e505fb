/* Putting OpenSSL's failures into words. This is the only place that reads them. */
#ifndef WORKER_TLS_FAILURE_H
#define WORKER_TLS_FAILURE_H

#include "decorator/worker/tls/tls.h"

/* For a callback that is about to fail the handshake. Its cause says more than OpenSSL's. */
void note_callback_failure(const struct error *error);

/* Says why the last call on ssl failed. */
void describe_failure(const SSL *ssl, struct error *ret);

/* Words to add when the peer has ended the connection with no alert. They may be empty. */
const char *likely_cause_of_end(const struct tls *tls);

#endif
