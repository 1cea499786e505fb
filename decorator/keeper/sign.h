/*
 * Signing for a worker. We see the whole message and hash it ourselves, so the key signs nothing
 * but handshakes: no certificate request, no revocation, and never a raw RSA operation.
 */
#ifndef KEEPER_SIGN_H
#define KEEPER_SIGN_H

#include "decorator/keeper/key.h"

/* Refuses unless the message is one that a handshake has the key's role sign, and nothing else. */
MUST_CHECK bool sign_handshake(struct key *key, const struct signing *untrusted,
                               struct signature *ret, struct error *error);

#endif
