/* What bindings need: cancelling a blocked call, and the cause of a failure on another thread. */
#include <signal.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "support.h"

static tlssep_desc_t *victim;

static void *cancel_soon(void *desc)
{
	nap(MOMENT);
	assert_ok(tlssep_cancel(desc));
	return NULL;
}

static void cancel_victim(int number)
{
	(void)number;
	/* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): the header allows this. */
	tlssep_cancel(victim);
}

static void a_blocked_read_is_cancelled_and_the_stream_is_cut(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	write_text(&pair.client, "sent before");
	pthread_t thread = start_thread(cancel_soon, &pair.client);
	assert_fails(read_nothing(&pair.client), CANCELLED, "cancelled");
	join_thread(thread);
	assert_fails(write_byte(&pair.client), CANCELLED, "cancelled");
	assert_ok(tlssep_close(&pair.client));
	expect_text(&pair.server, "sent before");
	assert_fails(read_nothing(&pair.server), TRUNCATED, "");
	tlssep_close(&pair.server);
}

static void a_blocked_write_is_cancelled(void **state)
{
	struct pair pair;
	int taken;

	pair_open(*state, &pair);
	pthread_t thread = start_thread(cancel_soon, &pair.client);
	assert_fails(tlssep_write(&pair.client, payload(), PAYLOAD_SIZE, &taken), CANCELLED, "");
	join_thread(thread);
	assert_in_range(taken, 0, PAYLOAD_SIZE - 1);
	assert_ok(tlssep_close(&pair.client)); /* It does not wait for the peer. */
	tlssep_close(&pair.server);
}

static void a_blocked_wait_is_cancelled(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	pthread_t thread = start_thread(cancel_soon, &pair.client);
	assert_fails(tlssep_poll(&pair.client, PATIENCE), CANCELLED, "cancelled");
	join_thread(thread);
	assert_ok(tlssep_close(&pair.client));
	tlssep_close(&pair.server);
}

static void *cancel_now(void *desc)
{
	assert_ok(tlssep_cancel(desc));
	return NULL;
}

/* AddressSanitizer would see the other thread touch the freed connection. */
static void a_cancelled_thread_closes_at_once(void **state)
{
	for (int round = 0; round < 200; round++) {
		tlssep_desc_t desc;
		int fds[2];

		tcp_pair(fds);
		start(*state, fds[0], 0, &desc);
		pthread_t thread = start_thread(cancel_now, &desc);
		assert_fails(tlssep_handshake(&desc), CANCELLED, "cancelled");
		tlssep_close(&desc);
		join_thread(thread);
		close(fds[1]);
	}
}

static void a_signal_handler_cancels_a_handshake(void **state)
{
	if (!in_child())
		return;
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	start(*state, fds[0], 0, &desc);
	victim = &desc;
	assert_true(signal(SIGALRM, cancel_victim) != SIG_ERR);
	must(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 1000 * MOMENT },
	               NULL));
	assert_fails(tlssep_handshake(&desc), CANCELLED, "");
	assert_ok(tlssep_close(&desc));
	await_hangup(fds[1]);
	_exit(0);
}

static void only_our_own_open_connection_can_be_cancelled(void **state)
{
	struct pair pair;

	assert_int_equal(tlssep_cancel(NULL), TLSSEP_STATUS_INVALID);
	pair_open(*state, &pair);
	if (in_child()) {
		assert_int_equal(tlssep_cancel(&pair.client), TLSSEP_STATUS_FORKED);
		_exit(0);
	}
	pair_talk(&pair);
	pair_close(&pair);
	assert_int_equal(tlssep_cancel(&pair.client), TLSSEP_STATUS_INVALID);
}

static void *fail_on_both_sides(void *desc)
{
	assert_ok(tlssep_settimeout(desc, TLSSEP_READ, 1));
	assert_fails(read_nothing(desc), TIMEOUT, "");
	assert_ok(tlssep_shutdown(desc));
	assert_fails(write_byte(desc), CLOSED, "");
	return NULL;
}

static void each_side_keeps_its_cause_for_any_thread(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	assert_string_equal(tlssep_detail_of(&pair.client, TLSSEP_READ), "no failure");
	join_thread(start_thread(fail_on_both_sides, &pair.client));
	assert_string_equal(tlssep_detail_of(&pair.client, TLSSEP_READ), "the read timed out");
	assert_non_null(strstr(tlssep_detail_of(&pair.client, TLSSEP_WRITE), "shut down"));
	assert_string_equal(tlssep_detail_of(&pair.server, TLSSEP_WRITE), "no failure");
	tlssep_close(&pair.client);
	tlssep_close(&pair.server);
	assert_non_null(strstr(tlssep_detail_of(&pair.client, TLSSEP_READ), "not open"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_blocked_read_is_cancelled_and_the_stream_is_cut),
		TEST(a_blocked_write_is_cancelled),
		TEST(a_blocked_wait_is_cancelled),
		TEST(a_cancelled_thread_closes_at_once),
		TEST(a_signal_handler_cancels_a_handshake),
		TEST(only_our_own_open_connection_can_be_cancelled),
		TEST(each_side_keeps_its_cause_for_any_thread),
	};

	return RUN_TESTS(tests);
}
