/*
 * An application that lies about its sets misses its own events, and no more. requests.c has the
 * requests in the wrong state, and those with too many or too few descriptors.
 */
#include "liar.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

/* Gives the worker a socket for a set, and returns the other end. */
static int offer_socket(const struct liar *liar, uint32_t number)
{
	int ends[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	send_packet(liar->lane->socket, &WORDS(REQUEST_SET, 0, 0, number), &ends[1], 1);
	must(close(ends[1]));
	return ends[0];
}

/* A server with no strings, nothing supplied and nothing to resume, whose peer has left. */
static void open_in_set(const struct liar *liar, uint32_t number)
{
	struct message request = WORDS(REQUEST_OPEN_IN_SET, 0, 0, number, TLSSEP_SERVER, 1000, 0, 0,
	                               0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
	int fds[2];

	tcp_pair(fds);
	must(close(fds[1]));
	send_packet(liar->lane->socket, &request, fds, 1);
	must(close(fds[0]));
}

static void await_event(tlssep_set_t *set, unsigned wanted)
{
	tlssep_event_t event = { 0 };
	int count;

	while (!(event.events & wanted)) {
		assert_ok(tlssep_set_wait(set, &event, 1, PATIENCE, &count));
		assert_int_equal(count, 1);
	}
}

/* Like liar_connect(), in the process's only set, whose number is 0. */
static void connect_in_set(struct liar *liar, tlssep_context_t *honest, tlssep_set_t *set)
{
	tlssep_options_t options = { .expected_name = "localhost", .set = set };
	int fds[2];

	assert_ok(tlssep_set_open(set));
	tcp_pair(fds);
	start(honest, fds[1], TLSSEP_SERVER, &liar->peer);
	assert_ok(tlssep_start(&liar->context, fds[0], &options, &liar->desc));
	await_event(set, TLSSEP_READ);
	assert_ok(tlssep_handshake(&liar->desc));
	assert_ok(tlssep_handshake(&liar->peer));
}

/* Has the worker try to wake set 0, and checks that the byte which it announces arrives. */
static void provoke_wake(struct liar *liar)
{
	struct set_bell *bell = &liar->lane->board->sets[0];
	char byte;

	bell->asleep = true;
	write_text(&liar->peer, "x");
	assert_soon(tlssep_read(&liar->desc, &byte, 1, &(int){ 0 }) == TLSSEP_STATUS_OK);
	assert_int_equal(byte, 'x');
	assert_soon(!bell->asleep);
}

static void numbers_out_of_range_end_the_lane(void **state)
{
	static const uint32_t numbers[] = { TLSSEP_MAX_SETS, INT32_MAX, UINT32_MAX };
	struct liar liar;

	(void)state;
	for (size_t i = 0; i < COUNT(numbers); i++) {
		liar_begin(&liar);
		must(close(offer_socket(&liar, numbers[i])));
		assert_last_words(liar.lane->socket, "a malformed request");
		liar_end(&liar);

		liar_begin(&liar);
		open_in_set(&liar, numbers[i]);
		assert_last_words(liar.lane->socket, "a malformed request");
		liar_end(&liar);
	}
}

static void a_socket_of_the_wrong_kind_ends_the_lane(void **state)
{
	const int wrong[] = {
		must(open("/dev/null", O_WRONLY)),
		must(eventfd(0, 0)),
		must(socket(AF_UNIX, SOCK_DGRAM, 0)),
		must(socket(AF_UNIX, SOCK_SEQPACKET, 0)),
		tcp_bound(),
	};
	struct liar liar;

	(void)state;
	for (size_t i = 0; i < COUNT(wrong); i++) {
		liar_begin(&liar);
		send_packet(liar.lane->socket, &WORDS(REQUEST_SET, 0, 0, 0), &wrong[i], 1);
		assert_last_words(liar.lane->socket, "the socket of a set is something else");
		must(close(wrong[i]));
		liar_end(&liar);
	}
}

static void the_worker_keeps_one_socket_for_each_number(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	for (uint32_t number = 0; number < TLSSEP_MAX_SETS; number++) {
		AUTO_CLOSE int first = offer_socket(&liar, number);
		AUTO_CLOSE int second = offer_socket(&liar, number);

		assert_true(survives_or_objects(&liar));
		assert_true(polls(first, POLLRDHUP, 0));
		assert_false(polls(second, POLLRDHUP, 0));
	}
	liar_end(&liar);
}

static void a_set_that_does_not_exist_is_only_marked(void **state)
{
	const uint32_t number = TLSSEP_MAX_SETS - 1;
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar_connect(&liar);
	assert_ok(tlssep_close(&liar.desc));
	tlssep_close(&liar.peer);
	assert_soon(liar.lane->board->busy[0] == 0);

	struct set_bell *bell = &liar.lane->board->sets[number];
	bell->asleep = true;
	ring_reset(&liar.lane->slots[0]->in);
	liar.lane->slots[0]->ending = 0;
	open_in_set(&liar, number);
	assert_soon(!bell->asleep);
	assert_int_equal(bell->words[0], 1);
	assert_true(survives_or_objects(&liar));
	liar_end(&liar);
}

/* The socket blocks, and the worker's copy shares that flag. */
static void a_full_or_closed_socket_wedges_nothing(void **state)
{
	tlssep_set_t set;
	struct liar liar;
	int ends[2];

	liar_begin(&liar);
	connect_in_set(&liar, *state, &set);
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	while (send(ends[1], payload(), KIB, MSG_DONTWAIT) > 0)
		continue;
	send_packet(liar.lane->socket, &WORDS(REQUEST_SET, 0, 0, 0), &ends[1], 1);
	assert_true(survives_or_objects(&liar));
	provoke_wake(&liar);
	assert_true(survives_or_objects(&liar));

	must(close(ends[0]));
	must(close(ends[1]));
	provoke_wake(&liar);
	assert_true(survives_or_objects(&liar));
	assert_ok(tlssep_set_close(&set));
	liar_end(&liar);
}

static void rubbish_in_the_board_garbles_no_stream(void **state)
{
	tlssep_event_t event;
	uint64_t dice = 1;
	tlssep_set_t set;
	struct liar liar;
	int count;

	liar_begin(&liar);
	connect_in_set(&liar, *state, &set);
	volatile uint8_t *board = (uint8_t *)liar.lane->board;
	for (int round = 0; round < 20; round++) {
		for (size_t i = offsetof(struct board, refused); i < sizeof(struct board); i++)
			board[i] = (uint8_t)random_below(&dice, 256);
		provoke_wake(&liar);
		assert_ok(tlssep_set_wait(&set, &event, 1, 0, &count));
	}
	assert_true(survives_or_objects(&liar));
	assert_ok(tlssep_set_close(&set));
	liar_end(&liar);
}

/* The last two are no lies. They put the memory in a state that an honest race leaves it in. */

static void a_sleep_that_an_earlier_set_has_ended_is_not_lost(void **state)
{
	struct liar liar;

	(void)state;
	liar_begin(&liar);
	liar.lane->board->sets[0].asleep = false;
	AUTO_CLOSE int socket = offer_socket(&liar, 0);
	assert_true(polls(socket, POLLIN, PATIENCE));
	liar_end(&liar);
}

static void a_write_that_met_a_held_ring_gets_its_event(void **state)
{
	tlssep_event_t event;
	tlssep_set_t set;
	struct liar liar;
	int count = 1;

	liar_begin(&liar);
	connect_in_set(&liar, *state, &set);
	while (count > 0)
		assert_ok(tlssep_set_wait(&set, &event, 1, MOMENT, &count));
	liar.lane->slots[0]->out.held = true;
	assert_again(write_byte(&liar.desc));
	liar.lane->slots[0]->out.held = false;
	await_event(&set, TLSSEP_WRITE);
	assert_ok(write_byte(&liar.desc));
	assert_ok(tlssep_set_close(&set));
	liar_end(&liar);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		LIAR_TEST(numbers_out_of_range_end_the_lane),
		LIAR_TEST(a_socket_of_the_wrong_kind_ends_the_lane),
		LIAR_TEST(the_worker_keeps_one_socket_for_each_number),
		LIAR_TEST(a_set_that_does_not_exist_is_only_marked),
		LIAR_TEST(a_full_or_closed_socket_wedges_nothing),
		LIAR_TEST(rubbish_in_the_board_garbles_no_stream),
		LIAR_TEST(a_sleep_that_an_earlier_set_has_ended_is_not_lost),
		LIAR_TEST(a_write_that_met_a_held_ring_gets_its_event),
	};

	return RUN_TESTS(tests);
}
