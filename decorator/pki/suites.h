/* Versions, cipher suites and groups: the system's OpenSSL policy, only ever tightened. */
#ifndef DECORATOR_SUITES_H
#define DECORATOR_SUITES_H

#include "decorator/pki/x509.h"
#include "decorator/policy/config.h"

#include <openssl/ssl.h>

DEFINE_AUTO(SSL, SSL_free)
DEFINE_AUTO(SSL_CTX, SSL_CTX_free)

/* Starts OpenSSL, and makes a context that each process forked from here on takes for its first. */
MUST_CHECK bool suites_prepare(struct error *error);

/* A context as the system's policy makes it, perhaps with the floor applied. */
SSL_CTX *suites_context(struct error *error);

/* Finds names in ciphers and key_exchange that mean nothing, or less than the floor. */
MUST_CHECK bool suites_check(const struct stanza *stanza, struct error *error);

/* A stanza's min_version, ciphers and key_exchange. All zeros, it leaves only the floor. */
struct narrowing {
	uint32_t min_version;
	struct message ciphers, groups; /* runs of strings */
};

/* Its strings are put into room, which is bad afterwards if they do not fit. */
struct narrowing narrowing_of(const struct stanza *stanza, struct message *room);

/* Applies the floor and a narrowing to a context from suites_context(). */
MUST_CHECK bool suites_narrow(SSL_CTX *tls, const struct narrowing *narrowing, struct error *error);

#endif
