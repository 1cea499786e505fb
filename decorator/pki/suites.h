/* The names of cipher suites and groups in a policy. */
#ifndef DECORATOR_SUITES_H
#define DECORATOR_SUITES_H

#include "decorator/pki/x509.h"
#include "decorator/policy/config.h"

#include <openssl/ssl.h>

DEFINE_AUTO(SSL, SSL_free)
DEFINE_AUTO(SSL_CTX, SSL_CTX_free)

/* A context as the system's policy makes it, perhaps with the floor applied. */
SSL_CTX *suites_context(struct error *error);

/* Takes a context, for the next suites_context() of this process and of each that it forks. */
void suites_keep_spare(SSL_CTX *tls);

/* AEAD, with forward secrecy, and authenticated by a certificate. */
bool meets_floor(const SSL_CIPHER *suite);

/* By its IANA or OpenSSL name, among those that the context allows; or NULL. */
const SSL_CIPHER *find_suite(const SSL_CTX *tls, const char *name);

/* Finds names in ciphers and key_exchange that mean nothing, or less than the floor. */
MUST_CHECK bool suites_check(const struct stanza *stanza, struct error *error);

/* A stanza's min_version, ciphers and key_exchange. All zeros, it leaves only the floor. */
struct narrowing {
	uint32_t min_version;
	struct message ciphers, groups; /* runs of strings */
};

/* Its strings are put into room, which is bad afterwards if they do not fit. */
struct narrowing narrowing_of(const struct stanza *stanza, struct message *room);

#endif
