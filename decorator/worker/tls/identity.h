/* Our own certificates, each with a stand-in for the key that the keeper holds. */
#ifndef WORKER_TLS_IDENTITY_H
#define WORKER_TLS_IDENTITY_H

#include "decorator/worker/tls/tls.h"

/* Asks the keeper for handshake->identities. They stay empty where the program has chosen. */
MUST_CHECK bool identities_fetch(struct tls *tls, struct error *error);

/* For a client: fails before any byte is sent if the options and the policy do not agree. */
MUST_CHECK bool identity_check_wish(struct tls *tls, struct error *error);

/* For SSL_CTX_set_cert_cb(). */
int identity_present(SSL *ssl, void *unused);

/* For SSL_CTX_set_tlsext_status_cb(), on a server. */
int identity_send_staple(SSL *ssl);

#endif
