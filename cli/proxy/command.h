/* The commands that tlssep serve runs, one for each client. */
#ifndef PROXY_COMMAND_H
#define PROXY_COMMAND_H

#include "cli/proxy/handover.h"

/* Raises our limit on descriptors as far as it goes, and gives it. Commands get the old one. */
size_t raise_descriptor_limit(void);

/*
 * Detaches tls, and starts the command on it. client is the socket under tls, which the child
 * shuts down if the command cannot be run.
 */
MUST_CHECK bool command_start(char **command, tlssep_desc_t *tls, int client,
                              const struct client_ends *ends, struct error *error);

/* Collects all the children that have ended. */
void commands_reap(void);

size_t commands_running(void);

#endif
