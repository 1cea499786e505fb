/* What the keeper tells workers unasked: that the policy has changed, and the ticket keys. */
#ifndef KEEPER_NOTICE_H
#define KEEPER_NOTICE_H

#include "decorator/rpc/questions.h"

/* Call these from one thread at a time. */

/*
 * Brings a notice up to date, which begins as all zeros but for its mode, and sets *changed if that
 * changes it. After a failure, its ticket keys are not to be used.
 */
MUST_CHECK bool notice_update(struct notice *notice, bool *changed, struct error *error);

/* Has the next update replace both ticket keys, so that no ticket issued so far opens. */
void notice_drop_ticket_keys(void);

/* Neither waits. A liar gains the ticket keys of this context, and with them its recent sessions.
 */
MUST_CHECK bool notice_send(int socket, const struct notice *notice);
void notice_send_refusal(int socket, const struct error *cause);

#endif
