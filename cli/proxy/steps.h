/* Takes each link through its stages, to the hand-over. */
#ifndef PROXY_STEPS_H
#define PROXY_STEPS_H

#include "cli/proxy/link.h"
#include "cli/proxy/settings.h"

/* The links' TLS connections join the set. */
void steps_set_up(const struct settings *settings, tlssep_context_t *context, tlssep_set_t *set);

/* For a new client. Owns the socket from here on. */
void steps_begin(int client, const struct address *from);

/* After an event. Frees no other link. */
void steps_continue(struct link *link);

/* The calls below may free any link, so handle all events first. */

/* For when the set is readable. */
void steps_finish_handshakes(void);

/* Lets those go on that were waiting for their turn to run a command, or for a look-up. */
void steps_resume(void);

/* Enforces the time limits, and tries again where there was nothing to wait on. */
void steps_sweep(void);

#endif
