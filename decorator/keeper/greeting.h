/* The first message from the library, and its answer. Both are on CONTEXT_FD. */
#ifndef KEEPER_GREETING_H
#define KEEPER_GREETING_H

#include "decorator/load/match.h"

/* A liar picks its program and profile. They select a stanza, and grant nothing. */
void read_greeting_or_die(const struct caller *caller, struct program *ret);

/* Also tells the spawner that the context's socket is its own from now on. */
void answer_greeting_or_die(const struct caller *caller, const struct config *config);

#endif
