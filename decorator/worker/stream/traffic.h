/*
 * What has lately moved through the rings. It tells when an answer is likely to come soon, and when
 * idle rings should give their pages back.
 */
#ifndef WORKER_STREAM_TRAFFIC_H
#define WORKER_STREAM_TRAFFIC_H

#include "decorator/worker/stream/connection.h"

/* Runs at the end of each turn. */
void traffic_note(struct connection *connection);

/* Whether the last data to move went the other way from the data before it. */
bool traffic_is_conversation(void);

/* For TIMER_TRIM. */
void traffic_trim_if_idle(struct connection *connection);

/* Notes that the slot holds pages worth giving back, for a reason that the rings do not show. */
void traffic_mark_heavy(const struct connection *connection);

/* Gives back the pages of a connection that is about to be freed. */
void traffic_end(struct connection *connection);

#endif
