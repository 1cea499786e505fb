/*
 * Calls keep their word while the worker or the keeper is stopped, and nothing is lost once it
 * continues. A call that waited for the stopped process would hang until the watchdog ends it.
 */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

static pid_t stop_own(const char *name)
{
	pid_t pid = own_process(name);

	stop_process(pid);
	return pid;
}

/* Starts the worker, and leaves it with no answer that a handshake could use. */
static void start_cold_worker(tlssep_context_t *context)
{
	assert_ok(tlssep_check_identity(context, NULL));
}

static void start_pair(tlssep_context_t *context, struct pair *pair)
{
	int fds[2];

	tcp_pair(fds);
	start(context, fds[0], TLSSEP_NONBLOCK, &pair->client);
	start(context, fds[1], TLSSEP_NONBLOCK | TLSSEP_SERVER, &pair->server);
}

static void finish_handshake(tlssep_desc_t *desc)
{
	assert_ok(tlssep_wait(desc, TLSSEP_WRITE, PATIENCE, NULL));
	assert_ok(tlssep_handshake(desc));
}

static void check_that_a_handshake_only_waits(tlssep_context_t *context, const char *name)
{
	struct pair pair;

	start_cold_worker(context);
	pid_t stopped = stop_own(name);
	start_pair(context, &pair);
	assert_again(tlssep_handshake(&pair.client));
	assert_again(read_nothing(&pair.client));
	assert_again(write_byte(&pair.client));
	assert_again(tlssep_shutdown(&pair.client));
	assert_fails(tlssep_wait(&pair.client, TLSSEP_READ | TLSSEP_WRITE, MOMENT, NULL), TIMEOUT,
	             "");

	must(kill(stopped, SIGCONT));
	finish_handshake(&pair.client);
	finish_handshake(&pair.server);
	pair_talk(&pair);
	pair_close(&pair);
}

static void a_handshake_outlasts_a_stopped_worker(void **state)
{
	check_that_a_handshake_only_waits(*state, "tlssep-worker");
}

static void a_handshake_outlasts_a_stopped_keeper(void **state)
{
	check_that_a_handshake_only_waits(*state, "tlssep-keeper");
}

static void time_limits_hold_with_a_stopped_worker(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int written;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	pid_t worker = stop_own("tlssep-worker");
	peer_send(&peer, "late");
	assert_ok(tlssep_settimeout(&desc, TLSSEP_READ | TLSSEP_WRITE, MOMENT));
	assert_fails(read_nothing(&desc), TIMEOUT, "the read");
	assert_fails(tlssep_write(&desc, payload(), PAYLOAD_SIZE, &written), TIMEOUT, "the write");
	assert_fails(tlssep_flush(&desc), TIMEOUT, "the flush");
	assert_fails(tlssep_wait(&desc, TLSSEP_READ | TLSSEP_WRITE, MOMENT, NULL), TIMEOUT, "");
	assert_ok(tlssep_setnonblock(&desc));
	assert_again(read_nothing(&desc));
	assert_again(write_byte(&desc));
	assert_ok(tlssep_shutdown(&desc));

	must(kill(worker, SIGCONT));
	assert_true(written > 0);
	peer_expect(&peer, payload(), written);
	peer_expect_close_notify(&peer);
	expect_text(&desc, "late");
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
}

static void a_close_with_a_limit_returns_from_a_stopped_worker(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	pid_t worker = stop_own("tlssep-worker");
	write_text(&desc, "last");
	assert_ok(tlssep_settimeout(&desc, TLSSEP_CLOSE, MOMENT));
	assert_fails(tlssep_close(&desc), TIMEOUT, "closing");
	must(kill(worker, SIGCONT));
	await_hangup(peer.fd);
	peer_close(&peer);
}

/* The file goes through the lane's socket, and the ending through the slot. */
static void a_close_does_not_overtake_a_file(void **state)
{
	tlssep_desc_t descs[70]; /* more requests than the worker takes in one round */
	struct peer peers[COUNT(descs)];
	int size = 140 * KIB; /* The library would copy a small file into the ring. */
	int file = scratch_file(payload(), size);

	for (size_t i = 0; i < COUNT(descs); i++)
		peer_open(*state, TLS1_3_VERSION, &descs[i], &peers[i]);
	pid_t worker = stop_own("tlssep-worker");
	for (size_t i = 0; i < COUNT(descs); i++) {
		assert_ok(tlssep_setnonblock(&descs[i]));
		assert_ok(tlssep_write(&descs[i], payload(), 1000, &(int){ 0 }));
		assert_ok(tlssep_sendfile(&descs[i], file, 1000, (uint64_t)size - 1000));
		assert_ok(tlssep_close(&descs[i]));
	}
	must(close(file));
	must(kill(worker, SIGCONT));
	for (size_t i = 0; i < COUNT(descs); i++) {
		peer_expect(&peers[i], payload(), size);
		peer_expect_close_notify(&peers[i]);
		peer_close(&peers[i]);
	}
}

static tlssep_status_t start_and_close(tlssep_context_t *context)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER | TLSSEP_NO_SOCKET };
	tlssep_desc_t desc;
	tlssep_status_t status = tlssep_start(context, -1, &options, &desc);

	if (status == TLSSEP_STATUS_OK)
		assert_ok(tlssep_close(&desc));
	return status;
}

static void a_full_queue_fails_starts_and_holds_up_no_close(void **state)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	pid_t worker = stop_own("tlssep-worker");
	for (int i = 0; i < TLSSEP_MAX_CONNECTIONS && status == TLSSEP_STATUS_OK; i++)
		status = start_and_close(*state);
	assert_int_not_equal(status, TLSSEP_STATUS_OK);

	/* If each of these waited its second, the watchdog would end the test. */
	for (int i = 0; i < 2 * WATCHDOG; i++)
		start_and_close(*state);
	write_text(&desc, "last");
	assert_ok(tlssep_setnonblock(&desc));
	assert_ok(tlssep_shutdown(&desc));
	assert_ok(tlssep_close(&desc));

	must(kill(worker, SIGCONT));
	peer_expect(&peer, "last", 4);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
	assert_ok(tlssep_check_identity(*state, NULL));
	assert_context_works(*state);
}

static tlssep_status_t feed_nothing(tlssep_desc_t *desc, int *produced)
{
	char out[16 * KIB];

	return tlssep_feed(desc, NULL, 0, NULL, out, sizeof out, produced);
}

static void feeding_does_not_wait_for_a_stopped_keeper(void **state)
{
	tlssep_desc_t desc;
	int produced;

	start_cold_worker(*state);
	pid_t keeper = stop_own("tlssep-keeper");
	start(*state, -1, TLSSEP_NO_SOCKET, &desc);
	assert_again(feed_nothing(&desc, &produced));
	assert_int_equal(produced, 0);
	must(kill(keeper, SIGCONT));
	assert_soon(feed_nothing(&desc, &produced) == TLSSEP_STATUS_OK);
	assert_true(produced > 0);
	assert_ok(tlssep_close(&desc));
}

static void feeding_a_stopped_worker_times_out_with_the_handshake(void **state)
{
	tlssep_options_t options = { .flags = TLSSEP_NO_SOCKET,
		                     .expected_name = "localhost",
		                     .handshake_timeout = 1 };
	tlssep_desc_t desc;
	int produced;

	start_cold_worker(*state);
	pid_t worker = stop_own("tlssep-worker");
	assert_ok(tlssep_start(*state, -1, &options, &desc));
	tlssep_status_t status = TLSSEP_STATUS_AGAIN;
	while (status == TLSSEP_STATUS_AGAIN)
		status = feed_nothing(&desc, &produced);
	assert_fails(status, TIMEOUT, "does not answer");
	assert_fails(feed_nothing(&desc, &produced), TIMEOUT, "did not answer");
	assert_ok(tlssep_close(&desc));

	/* The late reply to the feed must not pass for the answer to this. */
	must(kill(worker, SIGCONT));
	assert_int_not_equal(tlssep_check_identity(*state, "absent"), TLSSEP_STATUS_OK);
	assert_context_works(*state);
}

static void *check_identity(void *context)
{
	assert_ok(tlssep_check_identity(context, NULL));
	return NULL;
}

static void a_stopped_keeper_holds_up_no_established_connection(void **state)
{
	struct pair established, waiting;

	pair_open(*state, &established);
	pid_t keeper = stop_own("tlssep-keeper");
	pthread_t checking = start_thread(check_identity, *state);

	/* A handshake with another name cannot resume, so it needs a signature. */
	int fds[2];
	tcp_pair(fds);
	tlssep_options_t options = { .flags = TLSSEP_NONBLOCK, .expected_name = "localhost:1" };
	assert_ok(tlssep_start(*state, fds[0], &options, &waiting.client));
	start(*state, fds[1], TLSSEP_NONBLOCK | TLSSEP_SERVER, &waiting.server);
	assert_fails(tlssep_wait(&waiting.server, TLSSEP_WRITE, MOMENT, NULL), TIMEOUT, "");

	struct reader reader = { &established.server, payload(), PAYLOAD_SIZE, 0 };
	pthread_t reading = start_reader(&reader);
	assert_ok(tlssep_write(&established.client, payload(), PAYLOAD_SIZE, NULL));
	join_thread(reading);
	pair_talk(&established);
	pair_close(&established);
	assert_again(tlssep_handshake(&waiting.server));

	must(kill(keeper, SIGCONT));
	join_thread(checking);
	finish_handshake(&waiting.client);
	finish_handshake(&waiting.server);
	pair_close(&waiting);
}

/* There are more of them than may be with the keeper, so some are still in the worker's queue. */
static void handshakes_that_end_while_they_wait_leave_nothing(void **state)
{
	tlssep_desc_t descs[40];
	int fds[COUNT(descs)][2];

	start_cold_worker(*state);
	pid_t worker = own_process("tlssep-worker");
	bool can_count = geteuid() == 0;
	int descriptors = can_count ? count_descriptors(worker) : 0;
	pid_t keeper = stop_own("tlssep-keeper");
	for (size_t i = 0; i < COUNT(descs); i++) {
		tlssep_options_t options = { .flags = TLSSEP_SERVER,
			                     .handshake_timeout = i % 2 ? MOMENT : 0 };

		tcp_pair(fds[i]);
		assert_ok(tlssep_start(*state, fds[i][0], &options, &descs[i]));
	}
	for (size_t i = 1; i < COUNT(descs); i += 2)
		assert_fails(tlssep_handshake(&descs[i]), TIMEOUT, "the handshake timed out");
	for (size_t i = 0; i < COUNT(descs); i++) {
		assert_ok(tlssep_close(&descs[i]));
		await_hangup(fds[i][1]);
		must(close(fds[i][1]));
	}
	if (can_count)
		assert_soon(count_descriptors(worker) == descriptors);

	/* The answers now come for nobody. */
	must(kill(keeper, SIGCONT));
	assert_context_works(*state);
}

static void checking_an_identity_gives_up_on_a_stopped_keeper(void **state)
{
	if (!long_run())
		skip();
	start_cold_worker(*state);
	pid_t keeper = stop_own("tlssep-keeper");
	assert_fails(tlssep_check_identity(*state, "absent"), TIMEOUT, "does not answer");
	must(kill(keeper, SIGCONT));
	assert_ok(tlssep_check_identity(*state, NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_handshake_outlasts_a_stopped_worker),
		TEST(a_handshake_outlasts_a_stopped_keeper),
		TEST(time_limits_hold_with_a_stopped_worker),
		TEST(a_close_with_a_limit_returns_from_a_stopped_worker),
		TEST(a_close_does_not_overtake_a_file),
		TEST(a_full_queue_fails_starts_and_holds_up_no_close),
		TEST(feeding_does_not_wait_for_a_stopped_keeper),
		TEST(feeding_a_stopped_worker_times_out_with_the_handshake),
		TEST(a_stopped_keeper_holds_up_no_established_connection),
		TEST(handshakes_that_end_while_they_wait_leave_nothing),
		TEST(checking_an_identity_gives_up_on_a_stopped_keeper),
	};

	return RUN_TESTS(tests);
}
