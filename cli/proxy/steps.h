/* Takes each link through its stages, to the hand-over. */
#ifndef PROXY_STEPS_H
#define PROXY_STEPS_H

#include "cli/proxy/link.h"
#include "cli/proxy/settings.h"

void steps_set_up(const struct settings *settings, tlssep_context_t *context);

/* For a new client. Owns the socket from here on. */
void steps_begin(int client, const struct address *from);

/* After an event. Frees no other link. */
void steps_continue(struct link *link);

/* The calls below may free any link, so handle all events first. */

/* Lets those go on that were waiting for their turn to run a command, or for a look-up. */
void steps_resume(void);

/* Enforces the time limits, and tries again where there was nothing to wait on. */
void steps_sweep(void);

#endif
