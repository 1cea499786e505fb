/* An application that lies in the shared memory garbles its own stream, and no more. */
#include "liar.h"

#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

/* For every slot, in use or not. */
static void ring_bell(const struct liar *liar)
{
	struct board *board = liar->lane->board;

	for (size_t i = 0; i < COUNT(board->called); i++)
		board->called[i] = UINT64_MAX;
	for (size_t i = 0; i < COUNT(board->called_words); i++)
		board->called_words[i] = UINT64_MAX;
	must(eventfd_write(liar->lane->doorbell, 1));
}

static void wild_positions_end_the_lane(void **state)
{
	static const uint64_t wild[] = { RING_SIZE + 1, (uint64_t)1 << 32,
		                         (uint64_t)1 << (63 - RING_FLAG_BITS),
		                         UINT64_MAX >> RING_FLAG_BITS };
	struct liar liar;

	(void)state;
	for (size_t i = 0; i < 2 * COUNT(wild); i++) {
		liar_begin(&liar);
		liar_connect(&liar);
		if (i % 2) {
			liar.lane->slots[0]->out.tail = wild[i / 2] << RING_FLAG_BITS;
			ring_bell(&liar);
		} else {
			liar.lane->slots[0]->in.head = wild[i / 2];
			write_text(&liar.peer, "x");
		}
		assert_last_words(liar.lane->socket, "a ring's position is out of range");
		assert_fails(read_nothing(&liar.peer), TRUNCATED, "");
		liar_end(&liar);
	}
}

static void a_wild_base_reads_nothing_but_the_ring(void **state)
{
	static char fill[RING_SIZE];
	struct liar liar;

	(void)state;
	memset(fill, 'r', sizeof fill);
	liar_begin(&liar);
	liar_connect(&liar);
	struct slot *slot = liar.lane->slots[0];
	memcpy(slot->out_data, fill, RING_SIZE);
	for (uint64_t turn = 1; turn <= 4; turn++) {
		slot->out.base = (UINT64_MAX >> 16 * (turn - 1)) + turn;
		slot->out.tail = turn * RING_SIZE << RING_FLAG_BITS;
		ring_bell(&liar);
		expect_bytes(&liar.peer, fill, RING_SIZE);
		assert_soon(slot->out.head == turn * RING_SIZE);
	}
	liar_end(&liar);
}

/* The worker reads on from the start of the ring, however much the small one is said to hold. */
static void a_false_size_reads_nothing_but_the_ring(void **state)
{
	static char fill[RING_SIZE];
	struct liar liar;

	(void)state;
	memset(fill, 'r', sizeof fill);
	liar_begin(&liar);
	liar_connect(&liar);
	struct slot *slot = liar.lane->slots[0];
	memcpy(slot->out_data, fill, RING_SIZE);
	for (uint64_t turn = 1; turn <= 4; turn++) {
		slot->out.small = turn % 2 ? UINT32_MAX : 0;
		slot->out.granted = turn > 2;
		slot->out.tail = turn * RING_SIZE << RING_FLAG_BITS;
		ring_bell(&liar);
		expect_bytes(&liar.peer, fill, RING_SIZE);
		assert_soon(slot->out.head == turn * RING_SIZE);
	}
	assert_true(survives_or_objects(&liar));
	liar_end(&liar);
}

static void a_forged_grant_gets_no_large_ring(void **state)
{
	enum { EASY_GRANTS = 8, SIZE = 2 * SMALL_IN_SIZE };
	struct pair pairs[EASY_GRANTS + 4];
	struct liar liar;
	size_t large = 0;

	liar_begin(&liar);
	for (size_t i = 0; i < COUNT(pairs); i++) {
		int fds[2];

		tcp_pair(fds);
		start(*state, fds[1], TLSSEP_SERVER, &pairs[i].server);
		assert_ok(
			tlssep_connect(&liar.context, fds[0], "localhost", NULL, &pairs[i].client));
		struct ring_shared *in = &liar.lane->slots[i]->in;
		in->granted = true;
		in->small = false;
		assert_ok(tlssep_write(&pairs[i].server, payload(), SIZE, NULL));
		assert_soon(in->stall == STALL_ROOM || in->tail >> RING_FLAG_BITS == SIZE);
	}
	for (size_t i = 0; i < COUNT(pairs); i++) {
		if (liar.lane->slots[i]->in.tail >> RING_FLAG_BITS > SMALL_IN_SIZE)
			large++;
	}
	assert_in_range(large, 1, EASY_GRANTS);
	for (size_t i = 0; i < COUNT(pairs); i++) {
		tlssep_close(&pairs[i].client);
		tlssep_close(&pairs[i].server);
	}
	liar_end(&liar);
}

static void unknown_bits_of_an_ending_are_ignored(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	liar.lane->slots[0]->ending = ~(uint32_t)(ENDING_SHUT_DOWN | ENDING_CLOSE);
	ring_bell(&liar);
	write_text(&liar.desc, "still open");
	expect_text(&liar.peer, "still open");
	liar_end(&liar);
}

static void an_ending_cannot_be_taken_back(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	struct slot *slot = liar.lane->slots[0];
	slot->ending = ENDING_SHUT_DOWN;
	ring_bell(&liar);
	expect_end(&liar.peer);

	slot->ending = 0;
	write_text(&liar.desc, "after close_notify");
	ring_bell(&liar);
	write_text(&liar.peer, "x");
	expect_text(&liar.desc, "x");
	assert_int_equal(slot->out.head, 0);
	assert_true(survives_or_objects(&liar));
	liar_end(&liar);
}

/* The ending then waits for files that never come, and so only until the lane ends. */
static void a_false_count_of_files_keeps_nothing_past_the_lane(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	liar.lane->slots[0]->files = UINT32_MAX;
	assert_ok(tlssep_close(&liar.desc));
	assert_true(survives_or_objects(&liar));
	assert_ok(tlssep_terminate(&liar.context));
	assert_fails(read_nothing(&liar.peer), TRUNCATED, "");
	liar_end(&liar);
}

static void the_longest_limit_on_a_close_does_not_wrap_around(void **state)
{
	struct liar liar;
	int total;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	int written = write_until_full(&liar.desc);
	liar.lane->slots[0]->close_timeout = UINT32_MAX;
	liar.lane->slots[0]->ending = ENDING_SHUT_DOWN | ENDING_CLOSE;
	ring_bell(&liar);
	nap(MOMENT);
	assert_ok(read_payload_to_end(&liar.peer, &total));
	assert_int_equal(total, written);
	liar_end(&liar);
}

/* The worker is not told of the ending, so it meets that only while it serves the relay. */
static void a_relay_of_a_closed_connection_ends_the_lane(void **state)
{
	struct liar liar;
	int plain;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	liar.lane->slots[0]->ending = ENDING_CLOSE;
	assert_ok(tlssep_detach(&liar.desc, &plain));
	assert_last_words(liar.lane->socket, "a request in the wrong state");
	must(close(plain));
	liar_end(&liar);
}

struct scribbler {
	const struct liar *liar;
	uint64_t random;
	bool headers; /* positions, flags and the board too, and not just the bytes */
	_Atomic bool stop;
};

static void scribble_on(struct scribbler *scribbler, void *memory, size_t size)
{
	volatile uint8_t *bytes = memory;

	bytes[random_below(&scribbler->random, (int)size)] =
		(uint8_t)random_below(&scribbler->random, 256);
}

static void *scribble(void *argument)
{
	struct scribbler *scribbler = argument;
	const struct lane *lane = scribbler->liar->lane;
	struct slot *slot = lane->slots[0];

	while (!scribbler->stop) {
		for (int i = 0; i < 4096; i++)
			scribble_on(scribbler, slot->in_data, 2 * RING_SIZE);
		for (int i = 0; i < 16 && scribbler->headers; i++) {
			scribble_on(scribbler, slot, offsetof(struct slot, facts) + 256);
			scribble_on(scribbler, lane->board, offsetof(struct board, busy) + 8);
		}
		if (scribbler->headers)
			ring_bell(scribbler->liar);
		usleep(50);
	}
	return NULL;
}

/* Moves bytes both ways without looking at them, until each end has had size or one has failed. */
static tlssep_status_t pump(struct liar *liar, int size, int64_t deadline)
{
	tlssep_desc_t *ends[] = { &liar->desc, &liar->peer };
	int sent[2] = { 0 }, received[2] = { 0 }, count;
	static char sink[256 * KIB];

	assert_ok(tlssep_setnonblock(&liar->peer));
	for (int end = 0; received[0] < size || received[1] < size; end = !end) {
		tlssep_status_t status =
			tlssep_write(ends[end], payload(), MIN(size - sent[end], 64 * KIB), &count);

		sent[end] += count;
		if (status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN)
			status = tlssep_read(ends[end], sink, sizeof sink, &count);
		if (status == TLSSEP_STATUS_AGAIN)
			usleep(100);
		else if (status != TLSSEP_STATUS_OK)
			return status;
		else
			received[end] += count;
		if (now() > deadline)
			return TLSSEP_STATUS_TIMEOUT;
	}
	return received[0] == size && received[1] == size ? TLSSEP_STATUS_OK : TLSSEP_STATUS_LIMIT;
}

static void bytes_changed_in_flight_still_make_sound_records(void **state)
{
	struct liar liar;
	struct scribbler scribbler = { .liar = &liar, .random = 1 };

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	pthread_t thread = start_thread(scribble, &scribbler);
	assert_ok(pump(&liar, 16 * MIB, now() + PATIENCE));
	scribbler.stop = true;
	join_thread(thread);
	assert_true(survives_or_objects(&liar));
	liar_end(&liar);
}

static void noise_anywhere_neither_crashes_nor_wedges(void **state)
{
	int objections = 0;
	struct liar liar;

	(void)state;
	for (uint64_t seed = 1; seed <= (long_run() ? 1000 : 20); seed++) {
		struct scribbler scribbler = { .liar = &liar, .random = seed, .headers = true };

		alarm(WATCHDOG);
		liar_begin(&liar);
		liar_connect(&liar);
		pthread_t thread = start_thread(scribble, &scribbler);
		pump(&liar, 16 * MIB, now() + MOMENT);
		scribbler.stop = true;
		join_thread(thread);
		objections += !survives_or_objects(&liar);
		liar_end(&liar);
	}
	assert_true(objections > 0);
}

static void the_memory_cannot_be_taken_from_under_the_worker(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	assert_int_equal(ftruncate(liar.lane->memory, 0), -1);
	must(fallocate(liar.lane->memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
	               slot_offset(1)));
	write_text(&liar.peer, "x");
	ring_bell(&liar);
	assert_soon(liar.lane->slots[0]->in_data[0] == 'x');
	assert_true(survives_or_objects(&liar));
	liar_end(&liar);
}

/* Every descriptor shares its flags with the worker's copy. */
static void blocking_descriptors_and_a_deaf_notification_socket_wedge_nothing(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	must(fcntl(liar.lane->doorbell, F_SETFL, 0));
	struct slot *slot = liar.lane->slots[0];
	for (uint64_t sent = 1; sent <= 1000; sent++) {
		slot->in.tail |= RING_DOZING;
		slot->out.stall = STALL_FLUSH;
		write_text(&liar.peer, "x");
		for (int64_t limit = now() + PATIENCE; slot->in.tail >> RING_FLAG_BITS != sent;) {
			assert_true(now() < limit);
			usleep(20);
		}
	}
	assert_true(survives_or_objects(&liar));
	liar_end(&liar);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LIAR_TEST(wild_positions_end_the_lane),
		LIAR_TEST(a_wild_base_reads_nothing_but_the_ring),
		LIAR_TEST(a_false_size_reads_nothing_but_the_ring),
		LIAR_TEST(a_forged_grant_gets_no_large_ring),
		LIAR_TEST(unknown_bits_of_an_ending_are_ignored),
		LIAR_TEST(an_ending_cannot_be_taken_back),
		LIAR_TEST(a_false_count_of_files_keeps_nothing_past_the_lane),
		LIAR_TEST(the_longest_limit_on_a_close_does_not_wrap_around),
		LIAR_TEST(a_relay_of_a_closed_connection_ends_the_lane),
		LIAR_TEST(bytes_changed_in_flight_still_make_sound_records),
		LIAR_TEST(noise_anywhere_neither_crashes_nor_wedges),
		LIAR_TEST(the_memory_cannot_be_taken_from_under_the_worker),
		LIAR_TEST(blocking_descriptors_and_a_deaf_notification_socket_wedge_nothing),
	};

	return RUN_TESTS(tests);
}
