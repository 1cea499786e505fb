/* Rules for chains that OpenSSL leaves out. docs/chains.md lists them. */
#ifndef WORKER_STRICT_H
#define WORKER_STRICT_H

#include "decorator/pki/x509.h"

/*
 * Takes a chain that OpenSSL has verified: the leaf first, the anchor last. A failure gives the
 * certificate that breaks a rule, which it would do in any other chain for this leaf too.
 */
MUST_CHECK bool chain_strict(const certificates *verified, X509 **ret_culprit, struct error *error);

#endif
