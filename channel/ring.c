/* Atomics are sequentially consistent where no order is given; the stall protocol needs that. */
#include "channel/ring.h"

void ring_reset(struct ring_shared *shared)
{
	atomic_store_explicit(&shared->tail, RING_DOZING, memory_order_relaxed);
	atomic_store_explicit(&shared->base, 0, memory_order_relaxed);
	atomic_store_explicit(&shared->head, 0, memory_order_relaxed);
	atomic_store_explicit(&shared->stall, STALL_NONE, memory_order_relaxed);
}

size_t ring_room(struct ring *ring)
{
	/* Pairs with the store in ring_consume(). Unsigned wrap-around is intended. */
	uint64_t used = ring->position - atomic_load(&ring->shared->head);

	ring->broken |= used > RING_SIZE;
	if (ring->broken)
		return 0;
	/*
	 * An empty ring starts again at its first byte, so light traffic stays in one page. The
	 * consumer has no use for the base until the next publish, which orders this store.
	 */
	if (used == 0 && ring->base != ring->position) {
		ring->base = ring->position;
		atomic_store_explicit(&ring->shared->base, ring->base, memory_order_relaxed);
	}
	return RING_SIZE - (size_t)used;
}

bool ring_publish(struct ring *ring, unsigned flags)
{
	return atomic_exchange(&ring->shared->tail, ring->position << RING_FLAG_BITS | flags) &
	       RING_DOZING;
}

bool ring_stall(struct ring *ring)
{
	atomic_store(&ring->shared->stall, STALL_ROOM);
	return ring_room(ring) < RING_SIZE / 2;
}

size_t ring_used(struct ring *ring)
{
	/* Pairs with the exchange in ring_publish(). */
	uint64_t tail = atomic_load(&ring->shared->tail);
	uint64_t used = (tail >> RING_FLAG_BITS) - ring->position;

	ring->base = atomic_load_explicit(&ring->shared->base, memory_order_relaxed);
	ring->ended = tail & RING_ENDED;
	ring->broken |= used > RING_SIZE;
	return ring->broken ? 0 : (size_t)used;
}

void ring_consume(struct ring *ring, size_t size)
{
	ring->position += size;
	atomic_store(&ring->shared->head, ring->position);
}

bool ring_unstall(struct ring *ring)
{
	uint32_t stall = STALL_ROOM;

	return atomic_load(&ring->shared->stall) == stall && ring_used(ring) <= RING_SIZE / 2 &&
	       atomic_compare_exchange_strong(&ring->shared->stall, &stall, STALL_NONE);
}

bool ring_dozing(const struct ring *ring)
{
	return atomic_load(&ring->shared->tail) & RING_DOZING;
}

bool ring_doze(struct ring *ring)
{
	uint64_t empty = ring->position << RING_FLAG_BITS;

	return atomic_compare_exchange_strong(&ring->shared->tail, &empty, empty | RING_DOZING);
}
