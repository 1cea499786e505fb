/*
 * Cuts live connections whose trust has ended: a CRL revokes the peer, or the policy no longer
 * grants the identity that we presented. It does nothing until the keeper tells of a change, and
 * then passes over the connections once. Whatever it cannot tell cuts nothing.
 */
#ifndef WORKER_REVIEW_H
#define WORKER_REVIEW_H

#include <stdbool.h>

/* Call this at the end of each round. It keeps its own deadline in lane.next_timer. */
void review_serve(void);

bool review_is_due(void);

#endif
