/* Notes what each connection rests on, and counts each handshake by its outcome. */
#ifndef WORKER_TLS_BASIS_H
#define WORKER_TLS_BASIS_H

#include "decorator/worker/tls/tls.h"

/* Call this as the last step of a handshake that has succeeded. Either string may be NULL. */
MUST_CHECK bool basis_note_success(struct tls *tls, const char *peer_name, const char *group,
                                   struct error *error);

/* Counts a handshake that has ended in any other way. */
void basis_note_failure(const struct tls *tls);

/* Notes the identities that we have offered to the peer. */
void basis_note_identities(struct tls *tls, const struct identities_answer *identities);

bool basis_has_identity(const struct tls *tls, uint32_t identity);

/* Whether the peer was verified under this name, or is a client that could have been. */
bool basis_has_peer(const struct tls *tls, const char *name);

#endif
