/* What the application may know of a handshake. None of it is a secret of the session. */
#ifndef WORKER_TLS_FACTS_H
#define WORKER_TLS_FACTS_H

#include "decorator/worker/tls/session.h"

/* Writes them into the connection's shared memory. */
MUST_CHECK bool facts_publish(const struct tls *tls, const struct proof *proof,
                              struct error *error);

/* The few facts of a failed handshake that was to be explained. */
void facts_publish_refusal(const struct tls *tls);

const char *group_of(SSL *ssl); /* may be NULL */

#endif
