/* What the application asks of a connection, and the socket that it hands over. */
#ifndef WORKER_TLS_OPTIONS_H
#define WORKER_TLS_OPTIONS_H

#include "decorator/worker/tls/tls.h"

/* Checks them, and copies them into tls and its handshake. */
MUST_CHECK bool options_read(const struct open_request *untrusted, int socket, struct tls *tls,
                             struct error *error);

#endif
