/* Versions, cipher suites and groups: the system's OpenSSL policy, only ever tightened. */
#ifndef DECORATOR_SUITES_H
#define DECORATOR_SUITES_H

#include "decorator/policy/config.h"
#include "decorator/pki/x509.h"

#include <openssl/ssl.h>

DEFINE_AUTO(SSL, SSL_free)
DEFINE_AUTO(SSL_CTX, SSL_CTX_free)

/* Starts OpenSSL, and makes a context that each process forked from here on takes for its first. */
MUST_CHECK bool suites_prepare(struct error *error);

/* A context as the system's policy makes it, perhaps with the floor applied. */
SSL_CTX *suites_context(struct error *error);

/* Finds names in ciphers and key_exchange that mean nothing, or less than the floor. */
MUST_CHECK bool suites_check(const struct config *config, struct error *error);

/* A stanza's narrowing, as ASK_RULE carries it. All zeros, it leaves only the floor. */
void put_narrowing(struct message *message, const struct stanza *stanza);

/* Applies the floor and a narrowing to a context from suites_context(). */
MUST_CHECK bool suites_narrow(SSL_CTX *tls, struct message narrowing, struct error *error);

#endif
