/* The program's CAs. */
#ifndef PRELOAD_GNUTLS_TRUST_H
#define PRELOAD_GNUTLS_TRUST_H

#include "preload/gnutls/objects.h"

gnutls_x509_trust_list_t trust_of(const struct credentials *credentials);

/* Whether the program asked for the system's CAs and nothing else. */
bool trust_is_system(const struct credentials *credentials);

/* Counts the CAs that are loaded, up to limit. Unless list is NULL, it receives copies. */
unsigned trust_list_cas(const struct credentials *credentials, gnutls_x509_crt_t *list,
                        unsigned limit);

void free_certificates(gnutls_x509_crt_t *list, unsigned count);

#endif
