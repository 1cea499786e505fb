/* The keeper's side of status/messages.h. Only an agent can reach its socket. */
#ifndef KEEPER_CONTROL_H
#define KEEPER_CONTROL_H

#include "decorator/load/match.h"

/* Both arguments must last. A context that cannot make itself known logs why, and serves on. */
void control_start(const struct caller *caller, const struct program *program);

#endif
