/* Handshakes that do not block, time limits, and signals during calls that do. */
#include <signal.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "support.h"

/* A limit must not run out early. How late it may is the watchdog's business. */
#define assert_times_out(call) \
	do { \
		int64_t began = now(); \
		assert_fails(call, TIMEOUT, "timed out"); \
		assert_true(now() - began >= MOMENT - 1); \
	} while (0)

static void a_handshake_is_neither_readable_nor_writable_and_then_both(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int fds[2];

	tcp_pair(fds);
	start(*state, fds[0], TLSSEP_NONBLOCK, &desc);
	assert_false(is_open(fds[0]) && fds[0] != desc.notificationfd);
	assert_false(polls(desc.notificationfd, POLLIN | POLLOUT, MOMENT));
	assert_again(tlssep_handshake(&desc));
	assert_again(read_nothing(&desc));
	assert_again(write_byte(&desc));
	assert_again(tlssep_flush(&desc));

	peer_init(&peer, fds[1], true, TLS1_3_VERSION);
	assert_true(peer_handshake(&peer));
	assert_true(polls(desc.notificationfd, POLLIN, PATIENCE));
	assert_true(polls(desc.notificationfd, POLLOUT, PATIENCE));
	assert_ok(tlssep_handshake(&desc));
	assert_ok(tlssep_handshake(&desc));
	assert_false(polls(desc.notificationfd, POLLIN, MOMENT));
	assert_true(polls(desc.notificationfd, POLLOUT, 0));
	assert_ok(tlssep_close(&desc));
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

static void a_failed_handshake_wakes_the_loop_and_moves_no_byte(void **state)
{
	tlssep_options_t options = { .flags = TLSSEP_NONBLOCK, .expected_name = "other.test" };
	struct pair pair;
	int fds[2];

	tcp_pair(fds);
	assert_ok(tlssep_start(*state, fds[0], &options, &pair.client));
	start(*state, fds[1], TLSSEP_SERVER, &pair.server);
	assert_true(polls(pair.client.notificationfd, POLLIN, PATIENCE));
	assert_true(polls(pair.client.notificationfd, POLLOUT, PATIENCE));
	assert_fails(write_byte(&pair.client), UNTRUSTED, "other.test");
	assert_fails(read_nothing(&pair.client), UNTRUSTED, "other.test");
	assert_fails(tlssep_handshake(&pair.client), UNTRUSTED, "other.test");
	assert_fails(read_nothing(&pair.server), REFUSED, "");
	tlssep_close(&pair.client);
	tlssep_close(&pair.server);
}

static void reads_and_writes_finish_the_handshake(void **state)
{
	struct pair pair;
	int fds[2];

	tcp_pair(fds);
	start(*state, fds[0], 0, &pair.client);
	start(*state, fds[1], TLSSEP_SERVER, &pair.server);
	pair_talk(&pair);
	pair_close(&pair);
}

static void closing_cancels_a_handshake(void **state)
{
	const unsigned int flags[] = { 0, TLSSEP_NONBLOCK, TLSSEP_SERVER,
		                       TLSSEP_SERVER | TLSSEP_NONBLOCK };

	for (size_t i = 0; i < 10 * COUNT(flags); i++) {
		tlssep_desc_t desc;
		int fds[2];

		tcp_pair(fds);
		start(*state, fds[0], flags[i % COUNT(flags)], &desc);
		nap((int)i % 3);
		assert_ok(tlssep_close(&desc));
		await_hangup(fds[1]);
		must(close(fds[1]));
	}
	assert_context_works(*state);
}

static void a_handshake_times_out(void **state)
{
	tlssep_options_t options = { .handshake_timeout = MOMENT, .expected_name = "localhost" };
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	int64_t began = now();
	assert_ok(tlssep_start(*state, fds[0], &options, &desc));
	assert_fails(tlssep_handshake(&desc), TIMEOUT, "handshake");
	assert_in_range(now() - began, MOMENT - 1, PATIENCE);
	assert_fails(write_byte(&desc), TIMEOUT, "handshake");
	await_hangup(fds[1]);
	tlssep_close(&desc);
	must(close(fds[1]));
}

static void a_handshake_times_out_even_if_the_worker_is_stuck(void **state)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER, .handshake_timeout = 1 };
	tlssep_desc_t desc;
	int fds[2];

	assert_context_works(*state);
	pid_t worker = own_process("tlssep-worker");
	tcp_pair(fds);
	stop_process(worker);
	tlssep_status_t status =
		tlssep_start(*state, fds[0], &options, &desc) ?: tlssep_handshake(&desc);
	must(kill(worker, SIGCONT));
	assert_fails(status, TIMEOUT, "the handshake timed out");
	assert_ok(tlssep_close(&desc));
	must(close(fds[1]));
}

static void a_trickle_does_not_extend_a_handshake(void **state)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER | TLSSEP_NONBLOCK,
		                     .handshake_timeout = 4 * MOMENT };
	const char header[] = { 22, 3, 1, 0x3f, 0 }; /* of a handshake record of 16,128 bytes */
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	must(send(fds[1], header, sizeof header, 0));
	assert_ok(tlssep_start(*state, fds[0], &options, &desc));
	for (int sent = 0; !polls(desc.notificationfd, POLLIN, 10); sent++) {
		assert_true(sent < PATIENCE / 10);
		send(fds[1], "", 1, MSG_NOSIGNAL);
	}
	assert_fails(tlssep_handshake(&desc), TIMEOUT, "handshake");
	tlssep_close(&desc);
	must(close(fds[1]));
}

static void the_handshake_limit_ends_with_the_handshake(void **state)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER, .handshake_timeout = 1500 };
	struct pair pair;
	int fds[2];

	assert_context_works(*state);
	tcp_pair(fds);
	start(*state, fds[0], 0, &pair.client);
	assert_ok(tlssep_start(*state, fds[1], &options, &pair.server));
	assert_ok(tlssep_handshake(&pair.server));
	assert_fails(tlssep_poll(&pair.server, options.handshake_timeout + MOMENT), TIMEOUT,
	             "timed out");
	pair_talk(&pair);
	pair_close(&pair);
}

static void a_read_times_out_and_the_connection_goes_on(void **state)
{
	struct pair pair;
	char byte;

	pair_open(*state, &pair);
	assert_ok(tlssep_settimeout(&pair.client, TLSSEP_READ, MOMENT));
	assert_times_out(read_nothing(&pair.client));
	assert_times_out(tlssep_peek(&pair.client, &byte, 1, &(int){ 0 }));
	assert_times_out(tlssep_poll(&pair.server, MOMENT));
	assert_times_out(tlssep_wait(&pair.server, TLSSEP_READ, MOMENT, NULL));
	assert_ok(tlssep_settimeout(&pair.client, TLSSEP_READ, 0));
	assert_again(read_nothing(&pair.client));
	assert_ok(tlssep_settimeout(&pair.client, TLSSEP_READ, -1));
	pair_talk(&pair);
	pair_close(&pair);
}

static void a_write_times_out_and_tells_what_it_took(void **state)
{
	struct pair pair;
	int taken;

	pair_open(*state, &pair);
	assert_ok(tlssep_settimeout(&pair.client, TLSSEP_WRITE, MOMENT));
	assert_times_out(tlssep_write(&pair.client, payload(), PAYLOAD_SIZE, &taken));
	assert_in_range(taken, 1, PAYLOAD_SIZE - 1);
	expect_bytes(&pair.server, payload(), taken);
	pair_talk(&pair);
	pair_close(&pair);
}

static void flush_and_close_time_out(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	assert_ok(tlssep_setnonblock(&desc));
	int taken = write_until_full(&desc);
	assert_ok(tlssep_settimeout(&desc, TLSSEP_WRITE | TLSSEP_CLOSE, MOMENT));
	assert_times_out(tlssep_flush(&desc));
	assert_times_out(tlssep_wait(&desc, TLSSEP_WRITE, MOMENT, NULL));
	assert_times_out(tlssep_close(&desc));

	/* With the connection cut, there is nothing left to wait for. */
	int64_t began = now();
	assert_ok(tlssep_terminate(*state));
	assert_true(now() - began < PATIENCE);
	assert_true(peer_expect_cut(&peer) < taken);
	peer_close(&peer);
}

static void by_default_a_handshake_gets_thirty_seconds(void **state)
{
	tlssep_desc_t silent;
	int fds[2];

	if (!long_run())
		skip();
	int64_t began = now();
	tcp_pair(fds);
	start(*state, fds[0], TLSSEP_SERVER, &silent);
	assert_fails(tlssep_poll(&silent, 25000), TIMEOUT, "timed out");
	assert_fails(tlssep_handshake(&silent), TIMEOUT, "handshake");
	assert_in_range(now() - began, 30000 - 1, 30000 + PATIENCE);
	tlssep_close(&silent);
	must(close(fds[1]));
}

static void silent_and_stalled_peers_hold_up_nobody(void **state)
{
	tlssep_desc_t silent[100];
	int fds[COUNT(silent)][2];
	struct pair stalled;

	for (size_t i = 0; i < COUNT(silent); i++) {
		tcp_pair(fds[i]);
		start(*state, fds[i][0], TLSSEP_NONBLOCK | (i % 2 ? TLSSEP_SERVER : 0), &silent[i]);
	}
	pair_open(*state, &stalled);
	assert_ok(tlssep_setnonblock(&stalled.client));
	int taken = write_until_full(&stalled.client);

	assert_context_works(*state);

	for (size_t i = 0; i < COUNT(silent); i++) {
		assert_again(tlssep_handshake(&silent[i]));
		assert_ok(tlssep_close(&silent[i]));
		must(close(fds[i][1]));
	}
	expect_bytes(&stalled.server, payload(), taken);
	pair_close(&stalled);
}

static volatile sig_atomic_t interruptions;

static void count_interruption(int number)
{
	(void)number;
	interruptions = interruptions + 1;
}

/* Sends this process a signal every 2 ms, with no SA_RESTART. */
static timer_t start_interrupting(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct timespec period = { .tv_nsec = 2000000 };
	timer_t timer;

	interruptions = 0;
	must(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_interruption }, NULL));
	must(timer_create(CLOCK_MONOTONIC, &event, &timer));
	must(timer_settime(timer, 0, &(struct itimerspec){ period, period }, NULL));
	return timer;
}

static void stop_interrupting(timer_t timer)
{
	must(timer_delete(timer));
	assert_true(interruptions > 0);
}

static void serve_slowly(tlssep_context_t *context, int fd)
{
	tlssep_desc_t desc;

	nap(MOMENT);
	assert_ok(tlssep_accept(context, fd, NULL, NULL, &desc));
	nap(MOMENT);
	write_text(&desc, "hello");
	for (int i = 0; i < 2; i++) {
		nap(MOMENT);
		expect_bytes(&desc, payload(), PAYLOAD_SIZE);
	}
	expect_end(&desc);
	assert_ok(tlssep_close(&desc));
}

static void blocking_calls_carry_on_after_signals(void **state)
{
	int file = scratch_file(payload(), PAYLOAD_SIZE);
	tlssep_context_t context;
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	pid_t child = fork_child();
	if (child == 0) {
		serve_slowly(*state, fds[1]);
		_exit(0);
	}
	must(close(fds[1]));

	timer_t timer = start_interrupting();
	assert_ok(tlssep_init(&context));
	assert_ok(tlssep_connect(&context, fds[0], "localhost", NULL, &desc));
	expect_text(&desc, "hello");
	assert_ok(tlssep_write(&desc, payload(), PAYLOAD_SIZE, NULL));
	assert_ok(tlssep_sendfile(&desc, file, 0, PAYLOAD_SIZE));
	assert_ok(tlssep_flush(&desc));
	assert_ok(tlssep_close(&desc));
	assert_ok(tlssep_terminate(&context));
	stop_interrupting(timer);
	assert_child_passes(child);
	must(close(file));
}

static void signals_neither_shorten_nor_renew_a_time_limit(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	assert_ok(tlssep_settimeout(&pair.client, TLSSEP_READ, MOMENT));
	timer_t timer = start_interrupting();
	assert_times_out(read_nothing(&pair.client));
	assert_times_out(tlssep_poll(&pair.client, MOMENT));
	stop_interrupting(timer);
	assert_ok(tlssep_settimeout(&pair.client, TLSSEP_READ, -1));
	pair_close(&pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_handshake_is_neither_readable_nor_writable_and_then_both),
		TEST(a_failed_handshake_wakes_the_loop_and_moves_no_byte),
		TEST(reads_and_writes_finish_the_handshake),
		TEST(closing_cancels_a_handshake),
		TEST(a_handshake_times_out),
		TEST(a_handshake_times_out_even_if_the_worker_is_stuck),
		TEST(a_trickle_does_not_extend_a_handshake),
		TEST(the_handshake_limit_ends_with_the_handshake),
		TEST(a_read_times_out_and_the_connection_goes_on),
		TEST(a_write_times_out_and_tells_what_it_took),
		TEST(flush_and_close_time_out),
		TEST(by_default_a_handshake_gets_thirty_seconds),
		TEST(silent_and_stalled_peers_hold_up_nobody),
		TEST(blocking_calls_carry_on_after_signals),
		TEST(signals_neither_shorten_nor_renew_a_time_limit),
	};

	return RUN_TESTS(tests);
}
