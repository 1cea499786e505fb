/* A handshake's offer, choice and alerts for the log. All of it is visible to the peer. */
#ifndef WORKER_TLS_DEBUG_H
#define WORKER_TLS_DEBUG_H

#include "decorator/worker/tls/tls.h"

void debug_enable(SSL *ssl);
void debug_choice(const struct tls *tls);

#endif
