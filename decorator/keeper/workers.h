/* The workers that the spawner introduces. The keeper ends with the last of them and the spawner.
 */
#ifndef KEEPER_WORKERS_H
#define KEEPER_WORKERS_H

#include "channel/error.h"

/* Begins to listen to the spawner, in the pool. */
MUST_CHECK bool workers_prepare(tlssep_mode_t mode, struct error *error);

/* Sends a notice to each worker that lacks the latest. */
void workers_notify(void);

#endif
