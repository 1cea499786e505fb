/*
 * A byte queue in shared memory, with one producer and one consumer that distrust each other.
 *
 * Each side keeps its own position privately, checks the other's at every load, and masks every
 * offset, so a liar can garble its own stream and do no more. Positions count bytes and never wrap.
 *
 * A ring uses only the start of its memory until the worker grants it all. The producer changes the
 * size, and only when no byte in the ring would move by that.
 *
 * The ring only says when a side must be woken; how is the caller's business.
 *  - The consumer dozes by setting a flag in the word that holds the tail, so each doze is ended by
 *    exactly one publish. That is what lets a signal be counted, and a descriptor be exact.
 *  - A dozing consumer may also watch the tail. One publish that it is sure to take whole then
 *    leaves the doze in force, and needs no signal.
 *  - The producer stalls by setting a word of its own and then looking at the head again, while the
 *    consumer moves the head and then looks at that word. One of them must see the other.
 */
#ifndef CHANNEL_RING_H
#define CHANNEL_RING_H

#include "channel/util.h"

#include <stdalign.h>
#include <stdatomic.h>

#define RING_SIZE ((size_t)512 * 1024)

/* The sizes without a grant. Half of the incoming ring must hold two records. */
#define SMALL_IN_SIZE ((size_t)64 * 1024)
#define SMALL_OUT_SIZE ((size_t)32 * 1024)

/* RING_WATCHED is a number: how many bits are in the size that a watching consumer can take. */
enum { RING_DOZING = 1, RING_ENDED = 2, RING_WATCHED = 31 << 2, RING_FLAG_BITS = 7 };

/* What a stalled producer waits for. */
enum stall {
	STALL_NONE,
	STALL_ROOM,  /* half of the ring is free */
	STALL_FLUSH, /* all of it has reached the socket */
	STALL_FILE,  /* becomes STALL_FLUSH when the worker has received the file */
};

struct ring_shared {
	alignas(64) _Atomic uint64_t tail; /* position << RING_FLAG_BITS | flags */
	_Atomic uint64_t base;             /* the position that lies at offset 0 */
	_Atomic uint32_t held;             /* see ring_hold() */
	_Atomic uint32_t small;            /* The producer uses only the small size. */
	_Atomic uint32_t granted;          /* The worker allows the whole size. */
	alignas(64) _Atomic uint64_t head;
	alignas(64) _Atomic uint32_t stall;
};

/* One side's view. */
struct ring {
	struct ring_shared *shared;
	uint8_t *data;
	uint64_t position; /* the producer's tail, or the consumer's head */
	uint64_t base;
	size_t small_size; /* a power of two, or 0 for a ring that is never small */
	bool small;
	bool withheld; /* the worker's own record that it has granted nothing */
	bool ended;    /* consumer: nothing will follow what ring_used() last counted */
	bool broken;   /* the other side lied; the ring is full, or empty, for good */
};

struct span {
	uint8_t *data;
	size_t size;
};

/* Makes an empty ring with a dozing consumer, while the other side cannot be using it. */
void ring_reset(struct ring_shared *shared);

static inline size_t ring_size(const struct ring *ring)
{
	return ring->small ? ring->small_size : RING_SIZE;
}

/* The contiguous part of size bytes that begin skip bytes past our position. */
static inline struct span ring_span(const struct ring *ring, size_t skip, size_t size)
{
	size_t offset = (size_t)(ring->position + skip - ring->base) & (ring_size(ring) - 1);

	return (struct span){ ring->data + offset, MIN(size, ring_size(ring) - offset) };
}

/* The producer: find room, fill spans, add to position, publish. */

size_t ring_room(struct ring *ring);

/* How many of our bytes the consumer has yet to take. */
size_t ring_unconsumed(struct ring *ring);

/* Shows the consumer our position, with RING_ENDED or 0. Returns whether it must be woken. */
MUST_CHECK bool ring_publish(struct ring *ring, unsigned flags);

/* Does so only if the consumer is watching and will take it all. Returns whether it did. */
MUST_CHECK bool ring_publish_watched(struct ring *ring);

/* Asks to be woken at STALL_ROOM. Returns false if there is that much already. */
MUST_CHECK bool ring_stall(struct ring *ring);

/* The consumer: count, read spans, consume, and doze when there is nothing. */

size_t ring_used(struct ring *ring);
void ring_consume(struct ring *ring, size_t size);

/* Ends the producer's STALL_ROOM if it is due. Returns whether the producer must be woken. */
MUST_CHECK bool ring_unstall(struct ring *ring);

bool ring_dozing(const struct ring *ring);

/* Begins to doze, unless there is data or an end, or we doze already. Returns whether it did. */
bool ring_doze(struct ring *ring);

/* For a dozing consumer with room for size bytes, at least 1. It must then take all it can. */
void ring_watch(struct ring *ring, size_t size);
void ring_unwatch(struct ring *ring);

/*
 * Either side. The application holds its outgoing ring from the first byte that it writes to the
 * publish, and the worker holds it to give an empty ring's pages back. Returns false if it is held.
 */
MUST_CHECK bool ring_hold(struct ring *ring);
void ring_let_go(struct ring *ring);

#endif
