/*
 * What has lately moved through the rings. It tells when an answer is likely to come soon, and how
 * much memory a connection should have.
 *
 * Rings begin small. A few that fill up are granted their whole size at once. Beyond those, a ring
 * is granted it only when its reader has shown that it takes bytes, and only within a budget for
 * the lane. A ring without a grant applies backpressure sooner, and drops nothing. When traffic
 * becomes light, the rings give back their grants and their pages.
 */
#ifndef WORKER_STREAM_TRAFFIC_H
#define WORKER_STREAM_TRAFFIC_H

#include "decorator/worker/stream/connection.h"

/* Runs in each turn, after the transfers. Returns whether a ring has grown, and so has room. */
bool traffic_note(struct connection *connection);

/* Whether the application is likely to need us again in a moment. */
bool traffic_answer_is_due(void);

/* For TIMER_TRIM. */
void traffic_trim(struct connection *connection);

/* Notes that the slot holds pages worth giving back, for a reason that the rings do not show. */
void traffic_mark_heavy(const struct connection *connection);

/* Gives back the grants and the pages of a connection that is about to be freed. */
void traffic_end(struct connection *connection);

#endif
