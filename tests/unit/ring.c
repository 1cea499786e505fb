/* channel/ring.c: a byte queue when both sides are honest, and in bounds when one is not. */
#include <string.h>

#include "channel/ring.h"
#include "check.h"
#include "random.h"

struct both {
	struct ring producer, consumer;
	struct ring_shared shared;
	uint8_t data[RING_SIZE];
};

static int reset(void **state)
{
	static struct both both;

	ring_reset(&both.shared);
	both.producer = both.consumer = (struct ring){ .shared = &both.shared, .data = both.data };
	*state = &both;
	return 0;
}

/* The stream's bytes at a position: it repeats, with a period that no ring size divides. */
static const char *stream(uint64_t position)
{
	return payload() + position % (PAYLOAD_SIZE / 2 - 1);
}

/* Tells whether the consumer must be woken. */
static bool produce(struct ring *ring, size_t size)
{
	assert_in_range(size, 0, ring_room(ring));
	for (size_t done = 0; done < size; done++)
		*ring_span(ring, done, 1).data = (uint8_t)*stream(ring->position + done);
	ring->position += size;
	return ring_publish(ring, 0);
}

/* Tells whether the bytes wrapped around the end. */
static bool consume(struct ring *ring, size_t size)
{
	int spans = 0;

	assert_in_range(size, 0, ring_used(ring));
	for (size_t done = 0; done < size; spans++) {
		struct span span = ring_span(ring, done, size - done);

		for (size_t i = 0; i < span.size; i++, done++)
			if (span.data[i] != (uint8_t)*stream(ring->position + done))
				fail_msg("wrong byte at %zu", (size_t)ring->position + done);
	}
	ring_consume(ring, size);
	return spans > 1;
}

static void a_ring_grows_and_shrinks_without_moving_a_byte(void **state)
{
	struct both *both = *state;
	size_t used = 0, changes = 0;
	uint64_t dice = 1;

	both->producer.small_size = SMALL_OUT_SIZE;
	both->consumer.small_size = SMALL_OUT_SIZE;
	for (int step = 0; step < 600; step++) {
		bool was_small = both->producer.small;

		both->shared.granted = (uint32_t)random_below(&dice, 2);
		size_t room = ring_room(&both->producer);
		size_t size = MIN(room, (size_t)random_below(&dice, 2 * SMALL_OUT_SIZE));
		if (used == 0)
			assert_int_equal(room, both->shared.granted ? RING_SIZE : SMALL_OUT_SIZE);
		changes += both->producer.small != was_small;
		produce(&both->producer, size);
		used += size;

		size = random_below(&dice, 2) ? used : (size_t)random_below(&dice, (int)used + 1);
		consume(&both->consumer, size);
		used -= size;
	}
	assert_true(changes > 100);
}

static void random_traffic_agrees_with_a_byte_queue(void **state)
{
	struct both *both = *state;
	uint64_t dice = 1;
	size_t used = 0;
	int wraps = 0;

	/* Close to where a position no longer fits in 32 bits. */
	both->producer.position = both->consumer.position = UINT32_MAX - RING_SIZE;
	both->shared.head = both->consumer.position;
	for (int step = 0; step < 600; step++) {
		size_t size = (size_t)random_size(&dice, 20);

		if (step == 0 || random_below(&dice, 2)) {
			size = MIN(size, RING_SIZE - used);
			produce(&both->producer, size);
			used += size;
		} else {
			size = MIN(size, used);
			wraps += consume(&both->consumer, size);
			used -= size;
		}
		assert_int_equal(ring_used(&both->consumer), used);
		assert_int_equal(ring_room(&both->producer), RING_SIZE - used);
	}
	assert_true(wraps > 0);
	assert_true(both->consumer.position > UINT32_MAX);
}

static void an_empty_ring_starts_again_at_its_first_byte(void **state)
{
	struct both *both = *state;

	produce(&both->producer, 1000);
	consume(&both->consumer, 1000);
	produce(&both->producer, RING_SIZE);
	assert_int_equal(both->data[0], (uint8_t)*stream(1000));
	assert_false(consume(&both->consumer, RING_SIZE));
}

static void each_doze_is_ended_by_exactly_one_publish(void **state)
{
	struct both *both = *state;

	assert_false(ring_doze(&both->consumer));
	assert_true(produce(&both->producer, 1));
	assert_false(produce(&both->producer, 1));
	consume(&both->consumer, 1);
	assert_false(ring_doze(&both->consumer));
	consume(&both->consumer, 1);
	assert_true(ring_doze(&both->consumer));
	assert_true(ring_dozing(&both->consumer));

	assert_true(ring_publish(&both->producer, RING_ENDED));
	assert_int_equal(ring_used(&both->consumer), 0);
	assert_true(both->consumer.ended);
	assert_false(ring_doze(&both->consumer));
}

/* Tells whether bytes of that size reach a watching consumer with no signal. */
static bool produce_watched(struct ring *ring, size_t size)
{
	ring->position += size;
	bool published = ring_publish_watched(ring);
	ring->position -= published ? 0 : size;
	return published;
}

static void a_watcher_gets_one_publish_that_it_can_take_whole(void **state)
{
	const size_t appetites[] = { 1, 2, 3, 1000, 1024, RING_SIZE, INT32_MAX };

	for (size_t i = 0; i < COUNT(appetites); i++) {
		reset(state);
		struct both *both = *state;
		size_t most = MIN(appetites[i], RING_SIZE);

		assert_false(produce_watched(&both->producer, 1));
		ring_watch(&both->consumer, appetites[i]);
		ring_unwatch(&both->consumer);
		assert_false(produce_watched(&both->producer, 1));

		ring_watch(&both->consumer, appetites[i]);
		assert_false(produce_watched(&both->producer, most + 1));
		assert_true(produce_watched(&both->producer, most / 2 + most % 2));
		assert_int_equal(ring_used(&both->consumer), most / 2 + most % 2);
		assert_true(ring_dozing(&both->consumer));

		/* With bytes waiting, the watch is over and cannot begin again. */
		ring_watch(&both->consumer, appetites[i]);
		assert_false(produce_watched(&both->producer, 1));
		assert_true(produce(&both->producer, 1));
	}
}

static void one_side_at_a_time_holds_a_ring(void **state)
{
	struct both *both = *state;

	assert_true(ring_hold(&both->producer));
	assert_false(ring_hold(&both->consumer));
	ring_let_go(&both->producer);
	assert_true(ring_hold(&both->consumer));
	ring_reset(&both->shared);
	assert_true(ring_hold(&both->producer));
}

static void a_stall_ends_once_when_half_is_free(void **state)
{
	struct both *both = *state;

	produce(&both->producer, RING_SIZE);
	assert_true(ring_stall(&both->producer));
	consume(&both->consumer, RING_SIZE / 2 - 1);
	assert_false(ring_unstall(&both->consumer));
	consume(&both->consumer, 1);
	assert_true(ring_unstall(&both->consumer));
	assert_false(ring_unstall(&both->consumer));
	assert_false(ring_stall(&both->producer));
}

static void an_index_out_of_range_breaks_the_ring_for_good(void **state)
{
	const uint64_t distances[] = { RING_SIZE + 1, (uint64_t)1 << 32,
		                       (uint64_t)1 << (63 - RING_FLAG_BITS), UINT64_MAX };

	for (size_t i = 0; i < COUNT(distances); i++) {
		reset(state);
		struct both *both = *state;

		both->shared.tail = distances[i] << RING_FLAG_BITS;
		both->shared.head = -distances[i];
		assert_int_equal(ring_used(&both->consumer), 0);
		assert_int_equal(ring_room(&both->producer), 0);

		both->shared.tail = 1 << RING_FLAG_BITS;
		both->shared.head = 0;
		assert_int_equal(ring_used(&both->consumer), 0);
		assert_int_equal(ring_room(&both->producer), 0);
		assert_true(both->consumer.broken && both->producer.broken);
	}
}

static void assert_in_bounds(const struct ring *ring, size_t size)
{
	assert_in_range(size, 0, RING_SIZE);
	for (size_t done = 0; done < size;) {
		struct span span = ring_span(ring, done, size - done);

		assert_in_range(span.data - ring->data, 0, RING_SIZE - 1);
		assert_in_range(span.size, 1, RING_SIZE - (size_t)(span.data - ring->data));
		done += span.size;
	}
}

static void wild_indices_never_lead_out_of_bounds(void **state)
{
	uint64_t dice = 1;

	for (int round = 0; round < 20000; round++) {
		reset(state);
		struct both *both = *state;
		uint64_t position, base;

		random_fill(&dice, &position, sizeof position);
		random_fill(&dice, &base, sizeof base);
		position >>= RING_FLAG_BITS;
		uint64_t distance = (uint64_t)random_size(&dice, 22) - 16;
		both->producer.position = both->consumer.position = position;
		both->shared.base = base;
		both->shared.tail =
			(position + distance) << RING_FLAG_BITS | base % (1 << RING_FLAG_BITS);
		both->shared.head = position - distance;
		assert_in_bounds(&both->consumer, ring_used(&both->consumer));
		assert_in_bounds(&both->producer, ring_room(&both->producer));
		assert_int_equal(both->consumer.broken, distance > RING_SIZE);
		assert_int_equal(both->producer.broken, distance > RING_SIZE);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(random_traffic_agrees_with_a_byte_queue, reset),
		cmocka_unit_test_setup(a_ring_grows_and_shrinks_without_moving_a_byte, reset),
		cmocka_unit_test_setup(an_empty_ring_starts_again_at_its_first_byte, reset),
		cmocka_unit_test_setup(each_doze_is_ended_by_exactly_one_publish, reset),
		cmocka_unit_test_setup(a_watcher_gets_one_publish_that_it_can_take_whole, reset),
		cmocka_unit_test_setup(one_side_at_a_time_holds_a_ring, reset),
		cmocka_unit_test_setup(a_stall_ends_once_when_half_is_free, reset),
		cmocka_unit_test_setup(an_index_out_of_range_breaks_the_ring_for_good, reset),
		cmocka_unit_test_setup(wild_indices_never_lead_out_of_bounds, reset),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
