/* Atomics are sequentially consistent where no order is given; the stall protocol needs that. */
#include "channel/ring.h"

void ring_reset(struct ring_shared *shared)
{
	atomic_store_explicit(&shared->tail, RING_DOZING, memory_order_relaxed);
	atomic_store_explicit(&shared->base, 0, memory_order_relaxed);
	atomic_store_explicit(&shared->held, false, memory_order_relaxed);
	atomic_store_explicit(&shared->small, false, memory_order_relaxed);
	atomic_store_explicit(&shared->granted, false, memory_order_relaxed);
	atomic_store_explicit(&shared->head, 0, memory_order_relaxed);
	atomic_store_explicit(&shared->stall, STALL_NONE, memory_order_relaxed);
}

/* The consumer has no use for the base and the size until the next publish, which orders these. */
static void reshape(struct ring *ring, size_t used)
{
	/* An empty ring starts again at its first byte, so light traffic stays in one page. */
	if (used == 0 && ring->base != ring->position) {
		ring->base = ring->position;
		atomic_store_explicit(&ring->shared->base, ring->base, memory_order_relaxed);
	}

	/* Bytes that have not wrapped around a small ring lie in the same place in a large one. */
	bool granted = !ring->withheld &&
	               atomic_load_explicit(&ring->shared->granted, memory_order_relaxed);
	bool small = ring->small_size > 0 && !granted;
	bool can_change = used == 0 || (!small && ring->position - ring->base <= ring->small_size);
	if (small != ring->small && can_change) {
		ring->small = small;
		atomic_store_explicit(&ring->shared->small, small, memory_order_relaxed);
	}
}

size_t ring_unconsumed(struct ring *ring)
{
	/* Pairs with the store in ring_consume(). Unsigned wrap-around is intended. */
	uint64_t used = ring->position - atomic_load(&ring->shared->head);

	if (used > ring_size(ring))
		ring->broken = true;
	return ring->broken ? ring_size(ring) : (size_t)used;
}

size_t ring_room(struct ring *ring)
{
	size_t used = ring_unconsumed(ring);

	if (ring->broken)
		return 0;
	if (used == 0 || ring->small) /* A large ring with bytes in it cannot change. */
		reshape(ring, used);
	return ring_size(ring) - used;
}

bool ring_publish(struct ring *ring, unsigned flags)
{
	return atomic_exchange(&ring->shared->tail, ring->position << RING_FLAG_BITS | flags) &
	       RING_DOZING;
}

bool ring_publish_watched(struct ring *ring)
{
	uint64_t tail = atomic_load(&ring->shared->tail);
	uint64_t size = ring->position - (tail >> RING_FLAG_BITS),
		 bits = (tail & RING_WATCHED) >> 2;

	return bits > 0 && size <= (uint64_t)1 << (bits - 1) &&
	       atomic_compare_exchange_strong(&ring->shared->tail, &tail,
	                                      ring->position << RING_FLAG_BITS | RING_DOZING);
}

bool ring_stall(struct ring *ring)
{
	atomic_store(&ring->shared->stall, STALL_ROOM);
	return ring_unconsumed(ring) > ring_size(ring) / 2 || ring->broken;
}

size_t ring_used(struct ring *ring)
{
	/* Pairs with the exchange in ring_publish(). */
	uint64_t tail = atomic_load(&ring->shared->tail);
	uint64_t used = (tail >> RING_FLAG_BITS) - ring->position;

	ring->base = atomic_load_explicit(&ring->shared->base, memory_order_relaxed);
	ring->small = ring->small_size > 0 &&
	              atomic_load_explicit(&ring->shared->small, memory_order_relaxed);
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

	if (atomic_load(&ring->shared->stall) != stall)
		return false;
	size_t used = ring_used(ring);
	return used <= ring_size(ring) / 2 &&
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

void ring_watch(struct ring *ring, size_t size)
{
	uint64_t dozing = ring->position << RING_FLAG_BITS | RING_DOZING;
	uint64_t bits = 64 - (unsigned)__builtin_clzll(MIN(size, RING_SIZE));

	atomic_compare_exchange_strong(&ring->shared->tail, &dozing, dozing | bits << 2);
}

void ring_unwatch(struct ring *ring)
{
	atomic_fetch_and(&ring->shared->tail, ~(uint64_t)RING_WATCHED);
}

bool ring_hold(struct ring *ring)
{
	return !atomic_exchange_explicit(&ring->shared->held, true, memory_order_acquire);
}

void ring_let_go(struct ring *ring)
{
	atomic_store_explicit(&ring->shared->held, false, memory_order_release);
}
