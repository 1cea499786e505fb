/* The program's stores of CAs. */
#ifndef PRELOAD_OPENSSL_STORE_H
#define PRELOAD_OPENSSL_STORE_H

#include "preload/openssl/objects.h"

/* The store against which a connection verifies. */
X509_STORE *store_of(SSL *ssl);

/* Whether the program asked for the system's CAs and no others. */
bool store_is_system(X509_STORE *store);

/* Writes the program's own CAs in PEM, if it has named a few in files. False on failure. */
MUST_CHECK bool store_export(X509_STORE *store, BIO *out);

#endif
