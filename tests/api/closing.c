/* How connections end: flush, half-close, close and exit, and what each side then sees. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

static const int versions[] = { TLS1_2_VERSION, TLS1_3_VERSION };

static void close_notify_is_a_clean_end_after_the_data(void **state)
{
	for (size_t i = 0; i < COUNT(versions); i++) {
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, versions[i], &desc, &peer);
		peer_queue(&peer, "hello", 5);
		peer_send_close_notify(&peer);
		expect_text(&desc, "hello");
		assert_ok(read_nothing(&desc));
		assert_ok(read_nothing(&desc));
		assert_true(polls(desc.notificationfd, POLLIN, PATIENCE));
		assert_ok(tlssep_close(&desc));
		peer_expect_close_notify(&peer);
		peer_close(&peer);
	}
}

static void no_close_notify_is_truncation_after_the_data(void **state)
{
	for (size_t i = 0; i < COUNT(versions); i++) {
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, versions[i], &desc, &peer);
		peer_send(&peer, "hello");
		peer_close(&peer);
		expect_text(&desc, "hello");
		assert_fails(read_nothing(&desc), TRUNCATED, "close_notify");
		assert_fails(read_nothing(&desc), TRUNCATED, "close_notify");
		assert_true(polls(desc.notificationfd, POLLIN, PATIENCE));
		tlssep_close(&desc);
	}
}

static void half_a_record_is_truncation(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int size;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	peer_send(&peer, "whole");
	peer_queue(&peer, payload(), 1000);
	const char *record = peer_queued(&peer, &size);
	must(send(peer.fd, record, (size_t)size / 2, 0));
	peer_close(&peer);
	expect_text(&desc, "whole");
	assert_fails(read_nothing(&desc), TRUNCATED, "close_notify");
	tlssep_close(&desc);
}

static void a_reset_is_truncation_to_a_reader_and_closed_to_a_writer(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	SSL_free(peer.ssl);
	tcp_reset(peer.fd);
	assert_fails(read_nothing(&desc), TRUNCATED, "reset");
	assert_fails(write_byte(&desc), CLOSED, "reset");
	tlssep_close(&desc);
}

static void a_reset_before_the_start_is_no_fault_of_the_program(void **state)
{
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	tcp_reset(fds[1]);
	assert_true(polls(fds[0], POLLIN, PATIENCE));
	assert_fails(tlssep_accept(*state, fds[0], NULL, NULL, &desc), TRUNCATED, "already ended");
}

static void a_damaged_record_breaks_the_connection_after_the_good_ones(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int size;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	peer_queue(&peer, "good", 4);
	peer_queue(&peer, "bad", 3);
	char *records = peer_queued(&peer, &size);
	records[size - 1] ^= 1;
	peer_flush(&peer);
	expect_text(&desc, "good");
	assert_fails(read_nothing(&desc), PROTOCOL, "bad record mac");
	assert_fails(write_byte(&desc), PROTOCOL, "bad record mac");
	tlssep_close(&desc);
	peer_close(&peer);
}

static void write_ten_times_and_close(tlssep_desc_t *desc)
{
	for (int offset = 0; offset < 4080; offset += 408)
		assert_ok(tlssep_write(desc, payload() + offset, 408, NULL));
	assert_ok(tlssep_close(desc));
}

/* Closing a socket with unread input sends a reset, which would destroy the data in flight. */
static void close_with_unread_input_loses_nothing(void **state)
{
	for (int round = 0; round < 20; round++) {
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, versions[round % 2], &desc, &peer);
		peer_send(&peer, "never read");
		write_ten_times_and_close(&desc);
		peer_send(&peer, "nor this");
		nap(round);
		peer_expect(&peer, payload(), 4080);
		peer_expect_close_notify(&peer);
		peer_close(&peer);
	}
}

static void nonblocking_close_leaves_the_rest_to_the_decorator(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	assert_ok(tlssep_setnonblock(&desc));
	int taken = write_until_full(&desc);
	assert_ok(tlssep_close(&desc));
	peer_send(&peer, "never read");
	peer_expect(&peer, payload(), taken);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

/* More than the sockets hold and less than a ring, so that the writer is gone before the rest. */
enum { LAST_WORDS = 200 * KIB };

/* Runs a client in a child to its exit, while the peer reads nothing. */
static void outlive_client(tlssep_context_t *context, void (*act)(tlssep_desc_t *),
                           struct peer *peer)
{
	int fds[2];

	tcp_pair(fds);
	pid_t child = fork_child();
	if (child == 0) {
		tlssep_desc_t desc;

		assert_ok(tlssep_connect(context, fds[0], "localhost", NULL, &desc));
		act(&desc);
		_exit(0);
	}
	must(close(fds[0]));
	peer_init(peer, fds[1], true, TLS1_3_VERSION);
	assert_true(peer_handshake(peer));
	peer_flush(peer);
	assert_child_passes(child);
}

static void exit_straight_after_close_loses_nothing(void **state)
{
	for (int round = 0; round < 5; round++) {
		struct peer peer;

		outlive_client(*state, write_ten_times_and_close, &peer);
		nap(10 * round);
		peer_expect(&peer, payload(), 4080);
		peer_expect_close_notify(&peer);
		peer_close(&peer);
	}
}

static void write_last_words(tlssep_desc_t *desc)
{
	assert_ok(tlssep_write(desc, payload(), LAST_WORDS, NULL));
}

static void exit_straight_after_write_delivers_and_is_no_clean_end(void **state)
{
	for (int round = 0; round < 5; round++) {
		struct peer peer;

		outlive_client(*state, write_last_words, &peer);
		peer_send(&peer, "never read");
		nap(10 * round);
		assert_int_equal(peer_expect_cut(&peer), LAST_WORDS);
		peer_close(&peer);
	}
}

static void write_last_words_and_close(tlssep_desc_t *desc)
{
	write_last_words(desc);
	assert_ok(tlssep_setnonblock(desc));
	assert_ok(tlssep_close(desc));
}

static void exit_straight_after_nonblocking_close_is_a_clean_end(void **state)
{
	struct peer peer;

	outlive_client(*state, write_last_words_and_close, &peer);
	peer_expect(&peer, payload(), LAST_WORDS);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

static void half_close_lets_a_slow_reply_through(void **state)
{
	for (size_t i = 0; i < COUNT(versions); i++) {
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, versions[i], &desc, &peer);
		write_text(&desc, "request");
		assert_ok(tlssep_shutdown(&desc));
		assert_ok(tlssep_shutdown(&desc));
		assert_fails(write_byte(&desc), CLOSED, "shut");
		peer_expect(&peer, "request", 7);
		peer_expect_close_notify(&peer);
		for (int sent = 0; sent < MIB; sent += 16 * KIB) {
			/* The long form takes longer than any of the decorator's own limits. */
			nap(long_run() ? 550 : 3);
			peer_queue(&peer, payload() + sent, 16 * KIB);
			peer_flush(&peer);
			expect_bytes(&desc, payload() + sent, 16 * KIB);
		}
		peer_send_close_notify(&peer);
		expect_end(&desc);
		assert_ok(tlssep_close(&desc));
		peer_close(&peer);
	}
}

static void writing_goes_on_after_the_peers_half_close(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	assert_ok(tlssep_shutdown(&pair.client));
	expect_end(&pair.server);
	struct reader reader = { &pair.client, payload(), PAYLOAD_SIZE, 0 };
	pthread_t thread = start_reader(&reader);
	assert_ok(tlssep_write(&pair.server, payload(), PAYLOAD_SIZE, NULL));
	join_thread(thread);
	pair_close(&pair);
}

static void shutdown_does_not_wait_and_comes_after_the_data(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	write_last_words(&desc);
	assert_ok(tlssep_shutdown(&desc));
	peer_expect(&peer, payload(), LAST_WORDS);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
	tlssep_close(&desc);
}

static void flushed_bytes_no_longer_need_the_worker(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	pid_t worker = own_process("tlssep-worker");
	assert_ok(tlssep_flush(&desc));
	assert_ok(tlssep_write(&desc, payload(), 20000, NULL));
	assert_ok(tlssep_flush(&desc));
	stop_process(worker);
	peer_expect(&peer, payload(), 20000);
	must(kill(worker, SIGCONT));
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
}

static void an_unfinished_flush_holds_back_writability(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	write_last_words(&desc);
	assert_ok(tlssep_setnonblock(&desc));
	assert_again(tlssep_flush(&desc));
	assert_false(polls(desc.notificationfd, POLLOUT, MOMENT));
	assert_again(write_byte(&desc));
	peer_expect(&peer, payload(), LAST_WORDS);
	assert_true(polls(desc.notificationfd, POLLOUT, PATIENCE));
	assert_ok(tlssep_flush(&desc));
	assert_ok(tlssep_close(&desc));
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

static void bytes_that_cannot_be_sent_fail_flush_and_close(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	write_last_words(&desc);
	peer_close(&peer);
	assert_fails(tlssep_flush(&desc), CLOSED, "peer");
	assert_fails(tlssep_close(&desc), CLOSED, "peer");
}

static void writing_to_a_vanished_peer_fails_without_sigpipe(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int written;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	peer_send_close_notify(&peer);
	peer_close(&peer);
	assert_fails(tlssep_write(&desc, payload(), PAYLOAD_SIZE, &written), CLOSED, "peer");
	assert_in_range(written, 0, PAYLOAD_SIZE - 1);
	assert_fails(write_byte(&desc), CLOSED, "peer");
	assert_true(polls(desc.notificationfd, POLLOUT, PATIENCE));
	tlssep_close(&desc);
}

/* In TLS 1.3 the client's handshake succeeds before the server has judged its certificate. */
static void open_and_be_refused(tlssep_context_t *context, tlssep_desc_t *desc, struct peer *peer)
{
	int fds[2];

	tcp_pair(fds);
	start(context, fds[0], 0, desc);
	peer_init(peer, fds[1], true, TLS1_3_VERSION);
	SSL_set_verify(peer->ssl, SSL_VERIFY_PEER, NULL);
	assert_false(peer_handshake(peer));
	assert_ok(tlssep_handshake(desc));
	write_text(desc, "too early");
	peer_flush(peer);
}

static void a_late_refusal_comes_from_read_write_and_close(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	open_and_be_refused(*state, &desc, &peer);
	assert_fails(read_nothing(&desc), REFUSED, "unknown");
	assert_fails(write_byte(&desc), REFUSED, "unknown");
	assert_fails(tlssep_close(&desc), REFUSED, "unknown");
	peer_close(&peer);
}

static void a_late_refusal_reaches_a_client_that_only_writes(void **state)
{
	for (int round = 0; round < 10; round++) {
		tlssep_desc_t desc;
		struct peer peer;

		open_and_be_refused(*state, &desc, &peer);
		peer_close(&peer);
		if (round % 2)
			assert_fails(tlssep_write(&desc, payload(), PAYLOAD_SIZE, NULL), REFUSED,
			             "unknown");
		assert_fails(tlssep_close(&desc), REFUSED, "unknown");
	}
}

static void *read_last_words_late(void *peer)
{
	nap(MOMENT);
	assert_int_equal(peer_expect_cut(peer), LAST_WORDS);
	peer_close(peer);
	return NULL;
}

static void terminate_sends_what_was_taken_and_cuts_what_is_open(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	write_last_words(&desc);
	pthread_t thread = start_thread(read_last_words_late, &peer);
	assert_ok(tlssep_terminate(*state));

	/* As the end of a container would. */
	struct processes workers = own_processes("tlssep-worker");
	for (int i = 0; i < workers.count; i++)
		kill(workers.pid[i], SIGKILL);
	join_thread(thread);
	assert_int_not_equal(write_byte(&desc), TLSSEP_STATUS_OK);
	tlssep_close(&desc);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(close_notify_is_a_clean_end_after_the_data),
		TEST(no_close_notify_is_truncation_after_the_data),
		TEST(half_a_record_is_truncation),
		TEST(a_reset_is_truncation_to_a_reader_and_closed_to_a_writer),
		TEST(a_reset_before_the_start_is_no_fault_of_the_program),
		TEST(a_damaged_record_breaks_the_connection_after_the_good_ones),
		TEST(close_with_unread_input_loses_nothing),
		TEST(nonblocking_close_leaves_the_rest_to_the_decorator),
		TEST(exit_straight_after_close_loses_nothing),
		TEST(exit_straight_after_write_delivers_and_is_no_clean_end),
		TEST(exit_straight_after_nonblocking_close_is_a_clean_end),
		TEST(half_close_lets_a_slow_reply_through),
		TEST(writing_goes_on_after_the_peers_half_close),
		TEST(shutdown_does_not_wait_and_comes_after_the_data),
		TEST(flushed_bytes_no_longer_need_the_worker),
		TEST(an_unfinished_flush_holds_back_writability),
		TEST(bytes_that_cannot_be_sent_fail_flush_and_close),
		TEST(writing_to_a_vanished_peer_fails_without_sigpipe),
		TEST(a_late_refusal_comes_from_read_write_and_close),
		TEST(a_late_refusal_reaches_a_client_that_only_writes),
		TEST(terminate_sends_what_was_taken_and_cuts_what_is_open),
	};

	return RUN_TESTS(tests);
}
