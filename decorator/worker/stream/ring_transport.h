/*
 * The usual transport: the application reads and writes the rings itself. We show it the state of
 * the connection in the slot, and keep its notification socket truthful (channel/protocol.h) or
 * tell its set (sets.h).
 */
#ifndef WORKER_STREAM_RING_TRANSPORT_H
#define WORKER_STREAM_RING_TRANSPORT_H

#include "decorator/worker/stream/connection.h"

#define NO_SET UINT32_MAX

struct ring_transport {
	struct transport base;
	int notification;      /* -1 in a set, or once we have hung up */
	uint32_t set;          /* or NO_SET */
	uint64_t idle_timeout; /* for the relay that the connection may become */

	/* What the application has told us. */
	uint32_t files;  /* how many REQUEST_FILEs have come */
	uint32_t ending; /* the bits of slot->ending that we have acted on */

	/* What we have shown it. */
	enum { SHOWN_NOTHING, SHOWN_OPEN, SHOWN_END } shown;
	uint64_t shown_position; /* of the incoming ring */
	bool write_end_shown;
	bool held_back; /* A publish waits for ring_transport_publish_held(). */
};

extern const struct transport_calls ring_transport_calls;

/* Takes the notification socket, if any. size is that of a struct that begins with a
 * ring_transport. */
struct ring_transport *ring_transport_new(size_t size, int *notification, uint64_t idle_timeout);

/*
 * Publishes the small messages of a round together, and then wakes the sets. So the application
 * wakes once.
 */
void ring_transport_publish_held(void);

#endif
