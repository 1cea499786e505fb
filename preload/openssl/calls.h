/* How a call on a connection fails. */
#ifndef PRELOAD_OPENSSL_CALLS_H
#define PRELOAD_OPENSSL_CALLS_H

#include "preload/openssl/objects.h"

/* Leaves an error for SSL_get_error() and in OpenSSL's queue, and gives -1. Accepts NULL. */
int connection_fail(struct connection *connection, int reason);

#endif
