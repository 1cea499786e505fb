/*
 * The keys that sign for the caller's own TLS. A loan remembers that the policy grants one, so that
 * a signature needs no look-up of users or files. It also keeps a key that a renewal has replaced.
 */
#ifndef KEEPER_LOANS_H
#define KEEPER_LOANS_H

#include "channel/signing.h"
#include "decorator/keeper/key.h"

/* The caller must last. */
void loans_prepare(const struct caller *caller);

/* A reference to the key, if it is granted with signing. afresh looks at its files at once. */
struct key *loans_take(const struct key_name *name, bool afresh, struct error *error);

/* Call about once a second. Lets go of the keys that may no longer sign. */
void loans_expire(void);

#endif
