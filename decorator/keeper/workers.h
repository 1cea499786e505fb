/* The workers that the spawner introduces. The keeper ends with the last of them and the spawner.
 */
#ifndef KEEPER_WORKERS_H
#define KEEPER_WORKERS_H

#include "channel/message.h"

/* Begins to listen to the spawner, in the pool. */
MUST_CHECK bool workers_prepare(tlssep_mode_t mode, struct error *error);

/* Sends a notice to each worker that lacks the latest. */
void workers_notify(void);

/* Replaces the ticket keys, so that no client can resume a session that it has now. */
void workers_end_sessions(void);

/* Puts a worker_facts for each worker. */
void workers_list(struct message *room);

/* Passes on a control_request and its socket. The status is ABSENT if there is no such worker. */
MUST_CHECK bool workers_pass_order(uint32_t pid, struct message request, int socket,
                                   struct error *error);

/* Has the spawner kill a worker. The same holds for the status. */
MUST_CHECK bool workers_end(uint32_t pid, struct error *error);

#endif
