/* Connections as plain descriptors: tlssep_detach() and tlssep_relay(). */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

/* The first two can show an error. Nobody can make the far end of a UNIX socket see one. */
enum { DETACH, RELAY_TCP, RELAY_UNIX, WAYS };

/* More than the sockets on the network's side hold, and less than a ring. */
enum { BACKLOG = 200 * KIB };

/* Gives the descriptor that carries the plaintext. */
static int make_plain(tlssep_desc_t *desc, int way)
{
	int fds[2];

	if (way == DETACH) {
		assert_ok(tlssep_detach(desc, &fds[0]));
	} else {
		if (way == RELAY_TCP)
			tcp_pair(fds);
		else
			must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
		assert_ok(tlssep_relay(desc, fds[1]));
		assert_false(is_open(fds[1]));
	}
	assert_fails(write_byte(desc), INVALID, "not open");
	return fds[0];
}

static int open_plain(tlssep_context_t *context, int way, struct peer *peer)
{
	tlssep_desc_t desc;

	peer_open(context, TLS1_3_VERSION, &desc, peer);
	return make_plain(&desc, way);
}

static void put(int fd, const void *bytes, int size)
{
	assert_int_equal(must(send(fd, bytes, (size_t)size, MSG_NOSIGNAL)), size);
}

static int take(int fd, void *buf, int size)
{
	assert_true(polls(fd, POLLIN, PATIENCE));
	return (int)read(fd, buf, (size_t)size);
}

static void expect(int fd, const void *bytes, int size)
{
	char buf[64 * KIB];

	for (int done = 0, got; done < size; done += got) {
		got = must(take(fd, buf, MIN(size - done, (int)sizeof buf)));
		assert_true(got > 0 && memcmp(buf, (const char *)bytes + done, (size_t)got) == 0);
	}
}

static void expect_zero(int fd)
{
	assert_int_equal(must(take(fd, &(char){ 0 }, 1)), 0);
}

static void expect_reset(int fd)
{
	assert_int_equal(take(fd, &(char){ 0 }, 1), -1);
	assert_int_equal(errno, ECONNRESET);
	expect_zero(fd);
	assert_int_equal(send(fd, "x", 1, MSG_NOSIGNAL), -1);
	assert_int_equal(errno, EPIPE);
	must(close(fd));
}

static void talk(int fd, struct peer *peer)
{
	put(fd, "ping", 4);
	peer_expect(peer, "ping", 4);
	peer_send(peer, "pong");
	expect(fd, "pong", 4);
}

static void end_cleanly(int fd, struct peer *peer)
{
	peer_send_close_notify(peer);
	expect_zero(fd);
	must(close(fd));
	peer_expect_close_notify(peer);
	peer_close(peer);
}

/* For a reader that takes nothing meanwhile, so at most BACKLOG bytes. */
static void peer_send_payload(struct peer *peer, int size)
{
	for (int sent = 0; sent < size; sent += 8 * KIB) {
		peer_queue(peer, payload() + sent, MIN(size - sent, 8 * KIB));
		peer_flush(peer);
	}
}

static void a_detached_socket_blocks_and_is_closed_on_exec(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_2_VERSION, &desc, &peer);
	assert_ok(tlssep_setnonblock(&desc));
	int fd = make_plain(&desc, DETACH);
	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	assert_false(must(fcntl(fd, F_GETFL)) & O_NONBLOCK);
	assert_ok(tlssep_close(&desc));
	talk(fd, &peer);
	end_cleanly(fd, &peer);
}

static void poll_sees_plaintext_and_nothing_else(void **state)
{
	for (int way = 0; way < WAYS; way++) {
		struct peer peer;
		int fd = open_plain(*state, way, &peer);

		assert_true(SSL_key_update(peer.ssl, SSL_KEY_UPDATE_REQUESTED));
		assert_true(peer_handshake(&peer));
		peer_flush(&peer);
		assert_false(polls(fd, POLLIN, MOMENT));
		assert_true(polls(fd, POLLOUT, 0));
		talk(fd, &peer);
		assert_false(polls(fd, POLLIN, 0));
		end_cleanly(fd, &peer);
	}
}

static void stdio_works_and_shows_a_cut_as_an_error(void **state)
{
	struct peer peer;
	FILE *stream = fdopen(open_plain(*state, DETACH, &peer), "r+");
	char line[16];

	assert_non_null(stream);
	must(fprintf(stream, "%d lines\n", 2));
	must(fflush(stream));
	peer_expect(&peer, "2 lines\n", 8);
	peer_send(&peer, "one\ntwo\n");
	peer_close(&peer);
	assert_string_equal(fgets(line, sizeof line, stream), "one\n");
	assert_string_equal(fgets(line, sizeof line, stream), "two\n");
	assert_null(fgets(line, sizeof line, stream));
	assert_true(ferror(stream) && !feof(stream));
	must(fclose(stream));
}

static void a_socket_that_has_carried_clear_text_works(void **state)
{
	for (int way = 0; way < WAYS; way++) {
		struct pair pair;
		int fds[2];

		tcp_pair(fds);
		put(fds[0], "STARTTLS\r\n", 10);
		expect(fds[1], "STARTTLS\r\n", 10);
		put(fds[1], "220 Go ahead\r\n", 14);
		expect(fds[0], "220 Go ahead\r\n", 14);

		/* Neither handshake has been collected, and one is non-blocking. */
		start(*state, fds[0], 0, &pair.client);
		start(*state, fds[1], TLSSEP_SERVER | TLSSEP_NONBLOCK, &pair.server);
		int server = make_plain(&pair.server, way);
		int client = make_plain(&pair.client, way);
		put(client, "QUIT\r\n", 6);
		must(close(client));
		expect(server, "QUIT\r\n", 6);
		expect_zero(server);
		must(close(server));
	}
}

static void what_the_rings_hold_comes_first(void **state)
{
	int file = scratch_file(payload(), MIB);

	for (int way = 0; way < WAYS; way++) {
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, TLS1_3_VERSION, &desc, &peer);
		peer_send_payload(&peer, BACKLOG);
		expect_bytes(&desc, payload(), 10);
		assert_ok(tlssep_write(&desc, payload(), BACKLOG, NULL));
		assert_ok(tlssep_setnonblock(&desc));
		assert_ok(tlssep_sendfile(&desc, file, BACKLOG, MIB - BACKLOG));
		int fd = make_plain(&desc, way);
		put(fd, "after", 5);
		expect(fd, payload() + 10, BACKLOG - 10);
		peer_expect(&peer, payload(), MIB);
		peer_expect(&peer, "after", 5);
		end_cleanly(fd, &peer);
	}
	must(close(file));
}

static void ends_that_came_before_are_kept(void **state)
{
	for (int way = 0; way < WAYS; way++) {
		tlssep_desc_t desc;
		struct peer peer;

		peer_open(*state, TLS1_3_VERSION, &desc, &peer);
		assert_ok(tlssep_shutdown(&desc));
		peer_expect_close_notify(&peer);
		peer_queue(&peer, "bye", 3);
		peer_send_close_notify(&peer);
		assert_ok(tlssep_poll(&desc, PATIENCE));
		int fd = make_plain(&desc, way);
		expect(fd, "bye", 3);
		expect_zero(fd);
		must(close(fd));
		peer_close(&peer);
	}
}

static void half_closes_pass_both_ways(void **state)
{
	for (int way = 0; way < WAYS; way++) {
		struct peer peer;
		int fd = open_plain(*state, way, &peer);

		put(fd, "request", 7);
		must(shutdown(fd, SHUT_WR));
		peer_expect(&peer, "request", 7);
		peer_expect_close_notify(&peer);
		/* Once, for longer than the decorator lingers on a closed connection. */
		assert_false(polls(fd, POLLIN, way == DETACH ? 2500 : MOMENT));
		peer_queue(&peer, "reply", 5);
		peer_send_close_notify(&peer);
		expect(fd, "reply", 5);
		expect_zero(fd);
		must(close(fd));
		peer_close(&peer);

		fd = open_plain(*state, way, &peer);
		peer_send_close_notify(&peer);
		expect_zero(fd);
		put(fd, "reply", 5);
		must(close(fd));
		peer_expect(&peer, "reply", 5);
		peer_expect_close_notify(&peer);
		peer_close(&peer);
	}
}

static void closing_with_input_unread_loses_nothing(void **state)
{
	struct peer peer;
	int fd = open_plain(*state, DETACH, &peer);

	peer_send(&peer, "never read");
	assert_true(polls(fd, POLLIN, PATIENCE));
	put(fd, payload(), BACKLOG);
	must(close(fd));
	peer_send(&peer, "nor this");
	nap(MOMENT);
	peer_expect(&peer, payload(), BACKLOG);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

static void a_cut_stream_is_an_error_after_all_the_data(void **state)
{
	for (int way = DETACH; way <= RELAY_TCP; way++) {
		struct peer peer;
		int fd = open_plain(*state, way, &peer);

		peer_send_payload(&peer, BACKLOG);
		peer_close(&peer);
		nap(MOMENT);
		expect(fd, payload(), BACKLOG);
		expect_reset(fd);
	}
}

static void a_damaged_record_is_an_error(void **state)
{
	for (int way = DETACH; way <= RELAY_TCP; way++) {
		struct peer peer;
		int fd = open_plain(*state, way, &peer);
		int size;

		talk(fd, &peer);
		peer_queue(&peer, "bad", 3);
		char *record = peer_queued(&peer, &size);
		record[size - 1] ^= 1;
		peer_flush(&peer);
		expect_reset(fd);
		peer_close(&peer);
	}
}

static void a_killed_worker_is_an_error_at_both_ends(void **state)
{
	/* Right after the call, after some traffic, and after our own half has ended. */
	for (int round = 0; round < 6; round++) {
		struct peer peer;
		int fd = open_plain(*state, round % 2 ? RELAY_TCP : DETACH, &peer);

		if (round >= 2)
			talk(fd, &peer);
		if (round >= 4) {
			must(shutdown(fd, SHUT_WR));
			peer_expect_close_notify(&peer);
		}
		kill_process(own_process("tlssep-worker"));
		expect_reset(fd);
		if (round < 4)
			assert_int_equal(peer_expect_cut(&peer), 0);
		peer_close(&peer);
	}
}

static void a_reset_of_a_relayed_socket_cuts_the_stream(void **state)
{
	struct peer peer;
	int fd = open_plain(*state, RELAY_TCP, &peer);

	talk(fd, &peer);
	tcp_reset(fd);
	assert_int_equal(peer_expect_cut(&peer), 0);
	peer_close(&peer);
}

static void a_detached_socket_outlives_the_context(void **state)
{
	struct peer peer;
	int fd = open_plain(*state, DETACH, &peer);

	assert_ok(tlssep_terminate(*state));
	talk(fd, &peer);
	end_cleanly(fd, &peer);
	assert_soon(own_processes("").count == 0);
}

/* The process that made the connection has gone by the time that cat says anything. */
static void a_detached_socket_outlives_the_process_and_an_exec(void **state)
{
	struct peer peer;
	int fds[2];

	assert_ok(tlssep_terminate(*state));
	tcp_pair(fds);
	pid_t child = fork_child();
	if (child == 0) {
		tlssep_desc_t desc;

		assert_ok(tlssep_init(*state));
		start(*state, fds[0], 0, &desc);
		int fd = make_plain(&desc, DETACH);
		if (fork_child() == 0) {
			must(dup2(fd, STDIN_FILENO));
			must(dup2(fd, STDOUT_FILENO));
			must(execlp("cat", "cat", NULL));
		}
		_exit(0);
	}
	must(close(fds[0]));
	peer_init(&peer, fds[1], true, TLS1_3_VERSION);
	assert_true(peer_handshake(&peer));
	peer_flush(&peer);
	assert_child_passes(child);
	nap(MOMENT);
	peer_send(&peer, "echo");
	peer_expect(&peer, "echo", 4);
	peer_send_close_notify(&peer);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
	assert_soon(own_processes("").count == 0);
}

static _Atomic bool terminated;

static void *terminate(void *context)
{
	assert_ok(tlssep_terminate(context));
	terminated = true;
	return NULL;
}

static void terminate_waits_for_a_relay(void **state)
{
	struct peer peer;
	int fd = open_plain(*state, RELAY_TCP, &peer);
	pthread_t thread = start_thread(terminate, *state);

	nap(2 * MOMENT);
	talk(fd, &peer);
	assert_false(terminated);
	end_cleanly(fd, &peer);
	join_thread(thread);
}

static void *write_payload(void *argument)
{
	int fd = *(int *)argument;
	uint64_t dice = (uint64_t)fd;

	for (int sent = 0, size; sent < PAYLOAD_SIZE; sent += size) {
		size = random_size(&dice, 20);
		size = MIN(size, PAYLOAD_SIZE - sent);
		put(fd, payload() + sent, size);
	}
	must(shutdown(fd, SHUT_WR));
	return NULL;
}

/* Each pause is time enough for every buffer on the path to fill. */
static void *read_payload_slowly(void *argument)
{
	int fd = *(int *)argument;

	for (int done = 0; done < PAYLOAD_SIZE; done += PAYLOAD_SIZE / 4) {
		nap(MOMENT);
		expect(fd, payload() + done, PAYLOAD_SIZE / 4);
	}
	expect_zero(fd);
	return NULL;
}

static void slow_readers_get_large_transfers_both_ways_at_once(void **state)
{
	for (int way = 0; way < WAYS; way++) {
		struct pair pair;

		pair_open(*state, &pair);
		int client = make_plain(&pair.client, way), server = make_plain(&pair.server, way);
		pthread_t threads[] = {
			start_thread(write_payload, &client),
			start_thread(write_payload, &server),
			start_thread(read_payload_slowly, &client),
			start_thread(read_payload_slowly, &server),
		};
		assert_context_works(*state);
		for (size_t i = 0; i < COUNT(threads); i++)
			join_thread(threads[i]);
		must(close(client));
		must(close(server));
	}
}

static void a_failed_handshake_gives_no_descriptor(void **state)
{
	tlssep_options_t options = { .expected_name = "other.test" };

	for (int way = DETACH; way <= RELAY_TCP; way++) {
		int fds[2], local[2], fd = 0;
		struct pair pair;

		tcp_pair(fds);
		assert_ok(tlssep_start(*state, fds[0], &options, &pair.client));
		start(*state, fds[1], TLSSEP_SERVER, &pair.server);
		if (way == DETACH) {
			assert_fails(tlssep_detach(&pair.client, &fd), UNTRUSTED, "other.test");
			assert_int_equal(fd, -1);
		} else {
			tcp_pair(local);
			put(local[0], "secret", 6);
			assert_fails(tlssep_relay(&pair.client, local[1]), UNTRUSTED, "other.test");
			expect_reset(local[0]);
		}
		assert_fails(write_byte(&pair.client), INVALID, "not open");
		assert_fails(read_nothing(&pair.server), REFUSED, "certificate");
		tlssep_close(&pair.server);
	}
}

static void a_connection_that_only_explains_carries_no_data(void **state)
{
	struct pair pair;
	int fds[2], fd;

	tcp_pair(fds);
	start(*state, fds[0], TLSSEP_EXPLAIN, &pair.client);
	start(*state, fds[1], TLSSEP_SERVER, &pair.server);
	write_byte(&pair.server);
	assert_ok(tlssep_detach(&pair.client, &fd));
	send(fd, "x", 1, MSG_NOSIGNAL);
	assert_true(take(fd, &(char){ 0 }, 1) <= 0);
	read_nothing(&pair.server);
	tlssep_close(&pair.server);
	must(close(fd));
}

static void assert_relay_refuses(tlssep_context_t *context, int fd, const char *words)
{
	struct pair pair;

	pair_open(context, &pair);
	assert_fails(tlssep_relay(&pair.client, fd), INVALID, words);
	assert_false(is_open(fd));
	assert_fails(write_byte(&pair.client), INVALID, "not open");
	assert_fails(read_nothing(&pair.server), TRUNCATED, "without close_notify");
	tlssep_close(&pair.server);
}

static void a_relay_needs_a_connected_stream_socket(void **state)
{
	int listener = tcp_bound();
	struct pair other;
	int fds[2];

	pair_open(*state, &other);
	assert_relay_refuses(*state, -1, "stream socket");
	assert_relay_refuses(*state, scratch_file("", 0), "stream socket");
	must(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
	assert_relay_refuses(*state, fds[0], "stream socket");
	must(close(fds[1]));
	assert_relay_refuses(*state, tcp_bound(), "connected");
	must(listen(listener, 1));
	assert_relay_refuses(*state, listener, "connected");
	pair_talk(&other);
	pair_close(&other);
}

static void calls_at_the_wrong_time_are_refused(void **state)
{
	tlssep_desc_t desc;
	struct pair pair;
	int fd;

	assert_fails(tlssep_detach(NULL, &fd), INVALID, "not open");
	fd = tcp_bound();
	assert_fails(tlssep_relay(NULL, fd), INVALID, "not open");
	assert_false(is_open(fd));

	start(*state, -1, TLSSEP_NO_SOCKET, &desc);
	assert_fails(tlssep_detach(&desc, &fd), INVALID, "no socket");
	assert_fails(tlssep_detach(&desc, &fd), INVALID, "not open");

	pair_open(*state, &pair);
	if (in_child()) {
		assert_fails(tlssep_detach(&pair.client, &fd), FORKED, "process");
		assert_fails(tlssep_relay(&pair.server, tcp_bound()), FORKED, "process");
		_exit(0);
	}
	pair_talk(&pair);
	assert_fails(tlssep_detach(&pair.client, NULL), INVALID, "no place");
	assert_fails(read_nothing(&pair.server), TRUNCATED, "without close_notify");
	kill_process(own_process("tlssep-worker"));
	assert_fails(tlssep_detach(&pair.server, &fd), DIED, "worker");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_detached_socket_blocks_and_is_closed_on_exec),
		TEST(poll_sees_plaintext_and_nothing_else),
		TEST(stdio_works_and_shows_a_cut_as_an_error),
		TEST(a_socket_that_has_carried_clear_text_works),
		TEST(what_the_rings_hold_comes_first),
		TEST(ends_that_came_before_are_kept),
		TEST(half_closes_pass_both_ways),
		TEST(closing_with_input_unread_loses_nothing),
		TEST(a_cut_stream_is_an_error_after_all_the_data),
		TEST(a_damaged_record_is_an_error),
		TEST(a_killed_worker_is_an_error_at_both_ends),
		TEST(a_reset_of_a_relayed_socket_cuts_the_stream),
		TEST(a_detached_socket_outlives_the_context),
		TEST(a_detached_socket_outlives_the_process_and_an_exec),
		TEST(terminate_waits_for_a_relay),
		TEST(slow_readers_get_large_transfers_both_ways_at_once),
		TEST(a_failed_handshake_gives_no_descriptor),
		TEST(a_connection_that_only_explains_carries_no_data),
		TEST(a_relay_needs_a_connected_stream_socket),
		TEST(calls_at_the_wrong_time_are_refused),
	};

	return RUN_TESTS(tests);
}
