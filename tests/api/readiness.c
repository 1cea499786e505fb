/* notificationfd, tlssep_poll() and tlssep_wait() tell exactly when a call would not block. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include "support.h"

static void assert_unreadable(tlssep_desc_t *desc, int timeout)
{
	assert_false(polls(desc->notificationfd, POLLIN, timeout));
	assert_fails(tlssep_poll(desc, 0), TIMEOUT, "timed out");
}

static void expect_bytewise(tlssep_desc_t *desc, int size)
{
	for (int i = 0; i < size; i++) {
		assert_true(polls(desc->notificationfd, POLLIN, PATIENCE));
		assert_ok(tlssep_poll(desc, 0));
		expect_bytes(desc, payload() + i, 1);
	}
	assert_unreadable(desc, 0);
}

static void a_record_stays_readable_to_its_last_byte(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	peer_queue(&peer, payload(), 100);
	peer_flush(&peer);
	expect_bytewise(&desc, 100);
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
}

static void two_records_in_one_segment_are_both_readable(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	peer_queue(&peer, payload(), 10);
	peer_queue(&peer, payload() + 10, 10);
	peer_flush(&peer);
	expect_bytewise(&desc, 20);
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
}

static void data_right_behind_finished_is_readable(void **state)
{
	/* The last Finished is the client's in TLS 1.3, and the server's in TLS 1.2. */
	for (int server = 0; server < 2; server++) {
		tlssep_desc_t desc;
		struct peer peer;
		int fds[2];

		tcp_pair(fds);
		start(*state, fds[0], server ? TLSSEP_SERVER : 0, &desc);
		peer_init(&peer, fds[1], !server, server ? TLS1_3_VERSION : TLS1_2_VERSION);
		assert_true(peer_handshake(&peer));
		peer_queue(&peer, payload(), 10);
		peer_flush(&peer);
		assert_ok(tlssep_handshake(&desc));
		expect_bytewise(&desc, 10);
		assert_ok(tlssep_close(&desc));
		peer_close(&peer);
	}
}

static void what_a_blocking_read_leaves_is_readable(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	struct reader reader = { &pair.client, "first", 5, 0 };
	pthread_t thread = start_reader(&reader);
	nap(MOMENT);
	write_text(&pair.server, "first, second");
	join_thread(thread);
	assert_true(polls(pair.client.notificationfd, POLLIN, PATIENCE));
	expect_text(&pair.client, ", second");
	assert_unreadable(&pair.client, 0);
	pair_close(&pair);
}

static void tickets_and_key_updates_wake_nobody(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	assert_true(SSL_new_session_ticket(peer.ssl));
	assert_true(peer_handshake(&peer));
	assert_true(SSL_key_update(peer.ssl, SSL_KEY_UPDATE_REQUESTED));
	assert_true(peer_handshake(&peer));
	peer_flush(&peer);
	assert_unreadable(&desc, 200);
	assert_ok(tlssep_setnonblock(&desc));
	assert_again(read_nothing(&desc));
	write_text(&desc, "ping");
	peer_expect(&peer, "ping", 4);
	peer_send(&peer, "pong");
	expect_text(&desc, "pong");
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
}

static void part_of_a_record_is_not_readable(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int size;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	peer_queue(&peer, "hello", 5);
	const char *record = peer_queued(&peer, &size);
	must(send(peer.fd, record, (size_t)size - 1, 0));
	assert_unreadable(&desc, MOMENT);
	must(send(peer.fd, record + size - 1, 1, 0));
	assert_ok(tlssep_poll(&desc, UINT_MAX));
	expect_text(&desc, "hello");
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
}

static void peeked_bytes_stay_readable(void **state)
{
	struct pair pair;
	char buf[8];
	int got;

	pair_open(*state, &pair);
	write_text(&pair.server, "hello");
	for (int size = 1; size <= 5; size++) {
		assert_ok(tlssep_peek(&pair.client, buf, size, &got));
		assert_int_equal(got, size);
		assert_memory_equal(buf, "hello", (size_t)size);
		assert_true(polls(pair.client.notificationfd, POLLIN, PATIENCE));
	}
	assert_ok(tlssep_peek(&pair.client, NULL, INT_MAX, &got));
	assert_int_equal(got, 5);
	assert_ok(tlssep_peek(&pair.client, NULL, 2, &got));
	assert_int_equal(got, 2);
	expect_text(&pair.client, "hello");
	assert_ok(tlssep_setnonblock(&pair.client));
	assert_again(tlssep_peek(&pair.client, NULL, 1, &got));
	assert_again(tlssep_peek(&pair.client, buf, sizeof buf, &got));
	pair_close(&pair);
}

static void nagle_is_off_before_the_handshake(void **state)
{
	for (int server = 0; server < 2; server++) {
		tlssep_desc_t desc;
		struct peer peer;
		int fds[2];
		int off;

		tcp_pair(fds);
		int copy = must(dup(fds[0]));
		start(*state, fds[0], server ? TLSSEP_SERVER : 0, &desc);
		peer_init(&peer, fds[1], !server, TLS1_3_VERSION);
		assert_int_equal(SSL_do_handshake(peer.ssl), -1);
		peer_flush(&peer);
		assert_true(polls(peer.fd, POLLIN, PATIENCE));
		must(getsockopt(copy, IPPROTO_TCP, TCP_NODELAY, &off, &(socklen_t){ sizeof off }));
		assert_true(off);
		must(close(copy));
		peer_close(&peer);
		tlssep_close(&desc);
	}
}

static void a_socket_that_is_not_tcp_works(void **state)
{
	struct pair pair;
	char text[TLSSEP_MAX_NAME_SIZE];
	int fds[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	pair_open_on(*state, fds, &pair);
	pair_talk(&pair);
	assert_fails(tlssep_info(&pair.client, TLSSEP_INFO_PEER_ADDRESS, text, sizeof text, NULL),
	             ABSENT, "no such fact");
	pair_close(&pair);
}

static void a_write_may_be_retried_from_elsewhere_with_fewer_bytes(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	char other[] = "other bytes";
	int written;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	assert_ok(tlssep_setnonblock(&desc));
	int taken = write_until_full(&desc);
	peer_expect(&peer, payload(), taken);
	assert_true(polls(desc.notificationfd, POLLOUT, PATIENCE));
	assert_ok(tlssep_write(&desc, other, 5, &written));
	assert_int_equal(written, 5);
	memset(other, 0, sizeof other);
	assert_ok(tlssep_close(&desc));
	peer_expect(&peer, "other", 5);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

static unsigned int selected(int fd)
{
	fd_set readable, writable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	writable = readable;
	must(select(fd + 1, &readable, &writable, NULL, &(struct timeval){ 0 }));
	return (FD_ISSET(fd, &readable) ? TLSSEP_READ : 0U) |
	       (FD_ISSET(fd, &writable) ? TLSSEP_WRITE : 0U);
}

static void assert_all_report(tlssep_desc_t *desc, int epoll, unsigned int expected)
{
	struct epoll_event event = { 0 };
	unsigned int ready = 0;

	assert_soon(selected(desc->notificationfd) == expected);
	must(epoll_wait(epoll, &event, 1, 0));
	assert_int_equal(event.events, (expected & TLSSEP_READ ? EPOLLIN : 0) |
	                                       (expected & TLSSEP_WRITE ? EPOLLOUT : 0));
	assert_int_equal(tlssep_wait(desc, TLSSEP_READ | TLSSEP_WRITE, 0, &ready),
	                 expected ? TLSSEP_STATUS_OK : TLSSEP_STATUS_TIMEOUT);
	assert_int_equal(ready, expected);
}

static void select_epoll_and_wait_agree(void **state)
{
	struct epoll_event both = { .events = EPOLLIN | EPOLLOUT };
	int epoll = must(epoll_create1(0));
	int file = scratch_file(payload(), PAYLOAD_SIZE);
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	assert_ok(tlssep_setnonblock(&desc));
	must(epoll_ctl(epoll, EPOLL_CTL_ADD, desc.notificationfd, &both));
	assert_all_report(&desc, epoll, TLSSEP_WRITE);
	peer_send(&peer, "hello");
	assert_all_report(&desc, epoll, TLSSEP_READ | TLSSEP_WRITE);
	assert_ok(tlssep_sendfile(&desc, file, 0, PAYLOAD_SIZE));
	assert_all_report(&desc, epoll, TLSSEP_READ);
	expect_text(&desc, "hello");
	assert_all_report(&desc, epoll, 0);
	peer_expect(&peer, payload(), PAYLOAD_SIZE);
	assert_all_report(&desc, epoll, TLSSEP_WRITE);
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
	must(close(file));
	must(close(epoll));
}

/* An edge-triggered loop that got TLSSEP_STATUS_AGAIN here would never be woken again. */
static void a_handshake_is_over_once_it_is_writable(void **state)
{
	for (int round = 0; round < 100; round++) {
		struct pair pair;
		int fds[2];

		tcp_pair(fds);
		start(*state, fds[0], TLSSEP_NONBLOCK, &pair.client);
		start(*state, fds[1], TLSSEP_NONBLOCK | TLSSEP_SERVER, &pair.server);
		assert_true(polls(pair.client.notificationfd, POLLOUT, PATIENCE));
		assert_ok(tlssep_handshake(&pair.client));
		assert_true(polls(pair.server.notificationfd, POLLOUT, PATIENCE));
		assert_ok(tlssep_handshake(&pair.server));
		pair_close(&pair);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_handshake_is_over_once_it_is_writable),
		TEST(a_record_stays_readable_to_its_last_byte),
		TEST(two_records_in_one_segment_are_both_readable),
		TEST(data_right_behind_finished_is_readable),
		TEST(what_a_blocking_read_leaves_is_readable),
		TEST(tickets_and_key_updates_wake_nobody),
		TEST(part_of_a_record_is_not_readable),
		TEST(peeked_bytes_stay_readable),
		TEST(nagle_is_off_before_the_handshake),
		TEST(a_socket_that_is_not_tcp_works),
		TEST(a_write_may_be_retried_from_elsewhere_with_fewer_bytes),
		TEST(select_epoll_and_wait_agree),
	};

	return RUN_TESTS(tests);
}
