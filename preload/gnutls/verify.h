/* The checks that GnuTLS would have made for the program, on top of the policy's. */
#ifndef PRELOAD_GNUTLS_VERIFY_H
#define PRELOAD_GNUTLS_VERIFY_H

#include "preload/gnutls/objects.h"

approve_function session_approve;

/* The caller frees it with gnutls_x509_crt_deinit(). NULL on failure. */
gnutls_x509_crt_t import_certificate(const gnutls_datum_t *der);

#endif
