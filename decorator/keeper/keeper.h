/*
 * The keeper owns the configuration, the files and the private keys of one caller. A pool of
 * threads answers its workers. The policy is an immutable snapshot, each key and each file of CAs
 * has a lock of its own, and no other lock is held across a file read, a user look-up or a device.
 */
#ifndef KEEPER_KEEPER_H
#define KEEPER_KEEPER_H

#include "decorator/load/match.h"
#include "decorator/load/store.h"

#include <stdnoreturn.h>

/* Lets the keeper wipe what OpenSSL frees. Must come before OpenSSL's first allocation. */
void keeper_hook_free(void);

noreturn void keeper_run(const struct caller *caller);

/* The part of its start that makes it ready for questions. Both arguments must last. */
const struct store *keeper_load(const struct caller *caller, struct program *program,
                                struct error *error);

#endif
