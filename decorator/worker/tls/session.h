/*
 * Resumption. A resumed handshake verifies nothing, so each session is bound to a digest of all
 * that its handshake rested on, and carries the result with the time when that ends. A change to
 * anything else leaves it alone. Servers keep no state but the keeper's ticket keys, which belong
 * to one context, and so to one user.
 */
#ifndef WORKER_TLS_SESSION_H
#define WORKER_TLS_SESSION_H

#include "decorator/worker/tls/tls.h"

/* The keys that a side had to offer. */
struct key_numbers {
	uint32_t item[IDENTITIES_MAX];
};

/* What the full handshake proved, whether this is it or resumes it. */
struct proof {
	uint64_t expires;
	uint32_t methods;
	const char *peer_name;
	bool certificate_requested; /* of us, as a client */
	struct key_numbers keys;    /* that we then offered */
	struct presented own;
	struct message lineage; /* the peer's, from put_lineage() */
	struct message chain;   /* the peer's, in DER */
};

void session_configure(SSL_CTX *context);

/* Ties the session to all that it must not cross. A client also offers one that it has kept. */
MUST_CHECK bool session_bind(struct tls *tls, struct error *error);

/* Call this when a handshake has stored a first-use key, on which the session now rests. */
MUST_CHECK bool session_rebind(struct tls *tls);

/* A copy of a client's latest session, or NULL if it has none to resume. Accepts NULL. */
SSL_SESSION *session_copy(const struct tls *tls);

/* Drops the sessions that this worker has kept as a client. */
void sessions_forget(void);

MUST_CHECK bool session_proof(struct tls *tls, struct proof *ret);

/* Sends a server's ticket, which can be made while the application wakes up. */
MUST_CHECK bool session_issue(SSL *ssl);

/* The peer's certificates as it sent them, in DER. */
void put_peer_chain(struct message *message, const SSL *ssl);

#endif
