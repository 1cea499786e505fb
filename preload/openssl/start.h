/* From what the program has set on its SSL object to a tunnel over its BIOs. */
#ifndef PRELOAD_OPENSSL_START_H
#define PRELOAD_OPENSSL_START_H

#include "preload/openssl/objects.h"

/*
 * Lets a BIO that makes its own TCP connection do so. Gives SSL_ERROR_NONE once there is nothing to
 * wait for, and otherwise what SSL_get_error() should say.
 */
int connection_dial(struct connection *connection);

void connection_start(struct connection *connection);

/* Tells the transport that the current call has failed for good. */
void connection_announce_failure(struct connection *connection);

#endif
