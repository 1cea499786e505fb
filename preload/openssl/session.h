/* The SSL_SESSION that a program sees. The real session stays in the decorator. */
#ifndef PRELOAD_OPENSSL_SESSION_H
#define PRELOAD_OPENSSL_SESSION_H

#include "preload/openssl/objects.h"

/* Gives the connection a session that describes its handshake. */
MUST_CHECK bool session_attach(const struct connection *connection, bool verified);

/* Hands the session to the program's callback for new sessions, if it has one. */
void session_announce(SSL *ssl);

/* The tunnel's token in the session that the program has set, or 0. */
uintptr_t session_token(const SSL *ssl);

#endif
