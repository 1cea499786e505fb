/*
 * Keeping keys out of swap. OpenSSL puts a decoded key in its secure heap, which is locked in
 * memory and has a fixed size. Keys for which it has no room stay encrypted, and are decoded for
 * each use.
 */
#ifndef KEEPER_VAULT_H
#define KEEPER_VAULT_H

#include "decorator/pki/pem.h"

/* Must come before any other thread. */
MUST_CHECK bool vault_prepare(struct error *error);

/* False where RLIMIT_MEMLOCK is too low. */
bool vault_is_locked(void);

/* Whether another decoded key may stay in the secure heap. */
bool vault_has_room(void);

/* Gives an encrypted copy of a file, or a plain copy of an encrypted one. number is the key's. */
MUST_CHECK bool vault_crypt(const struct file *file, uint32_t number, struct file *ret,
                            struct error *error);

#endif
