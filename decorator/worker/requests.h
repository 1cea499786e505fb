/*
 * All that the application can ask of its worker on the lane's socket. Anything else ends the lane.
 * It asks for the end of a connection in the slot instead; see collect() in
 * stream/ring_transport.c.
 */
#ifndef DECORATOR_WORKER_REQUESTS_H
#define DECORATOR_WORKER_REQUESTS_H

#include "channel/util.h"

/* Serves the requests that are waiting. Returns false when there will be no more. */
bool serve_requests(void);

#endif
