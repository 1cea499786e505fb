/* A relayed or detached connection ends, whatever its two sides do and in whichever order. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

/* More than the sockets hold and less than a ring, so some of it is left unacknowledged. */
enum { UNREAD = 200 * KIB };

enum peer_ending { PEER_NOTIFIES, PEER_CLOSES, PEER_CUTS_ITS_HALF, PEER_RESETS, PEER_ENDINGS };
enum plain_ending { PLAIN_HALF_CLOSES, PLAIN_CLOSES, PLAIN_RESETS, PLAIN_ENDINGS };

/* The middle size is left unacknowledged too, but never blocks the worker, so no event follows. */
static const int sizes_for_plain[] = { 0, 72 * KIB, UNREAD };

struct trial {
	struct peer peer;
	int plain;

	enum peer_ending peer_ending;
	enum plain_ending plain_ending;
	bool peer_first, plain_sends;

	bool plain_saw_end;
	int sent_by_peer, sent_by_plain, received_by_plain;
};

enum { TRIALS = PEER_ENDINGS * PLAIN_ENDINGS * 2 * 2 * COUNT(sizes_for_plain) };

static struct trial trial_number(int number)
{
	struct trial trial = { .peer_ending = (enum peer_ending)(number % PEER_ENDINGS) };

	number /= PEER_ENDINGS;
	trial.plain_ending = (enum plain_ending)(number % PLAIN_ENDINGS);
	number /= PLAIN_ENDINGS;
	trial.peer_first = number % 2;
	trial.plain_sends = number / 2 % 2;
	trial.sent_by_peer = sizes_for_plain[number / 4];
	return trial;
}

static int hand_over(tlssep_desc_t *desc, bool detach)
{
	int fds[2];

	if (detach) {
		assert_ok(tlssep_detach(desc, &fds[0]));
		return fds[0];
	}
	tcp_pair(fds);
	assert_ok(tlssep_relay(desc, fds[1]));
	return fds[0];
}

static void trial_open(struct trial *trial, tlssep_context_t *context, bool detach)
{
	tlssep_desc_t desc;

	peer_open(context, TLS1_3_VERSION, &desc, &trial->peer);
	trial->plain = hand_over(&desc, detach);
	if (trial->sent_by_peer > 0) {
		peer_queue(&trial->peer, payload(), trial->sent_by_peer);
		peer_flush(&trial->peer);
	}
	if (trial->plain_sends)
		trial->sent_by_plain = must(send(trial->plain, payload(), UNREAD, MSG_DONTWAIT));
}

/* The worker may have ended the connection already, so nothing here has to succeed. */
static void end_peer(struct trial *trial)
{
	struct peer *peer = &trial->peer;
	int size;

	if (trial->peer_ending == PEER_NOTIFIES || trial->peer_ending == PEER_CLOSES) {
		assert_true(SSL_shutdown(peer->ssl) >= 0);
		const char *alert = peer_queued(peer, &size);
		send(peer->fd, alert, (size_t)size, MSG_NOSIGNAL);
	}
	if (trial->peer_ending == PEER_NOTIFIES)
		return;
	if (trial->peer_ending == PEER_CUTS_ITS_HALF) {
		shutdown(peer->fd, SHUT_WR);
		return;
	}
	if (trial->peer_ending == PEER_RESETS)
		tcp_reset(peer->fd);
	else
		must(close(peer->fd));
	peer->fd = -1;
}

static void end_plain(struct trial *trial)
{
	if (trial->plain_ending == PLAIN_HALF_CLOSES) {
		shutdown(trial->plain, SHUT_WR);
		return;
	}
	if (trial->plain_ending == PLAIN_RESETS)
		tcp_reset(trial->plain);
	else
		must(close(trial->plain));
	trial->plain = -1;
}

static void end_one_side(struct trial *trial, bool first)
{
	if (trial->peer_first == first)
		end_peer(trial);
	else
		end_plain(trial);
}

static bool both_only_half_closed(const struct trial *trial)
{
	return trial->peer_ending == PEER_NOTIFIES && trial->plain_ending == PLAIN_HALF_CLOSES;
}

static void check_end_of_plain(const struct trial *trial, bool clean)
{
	if (both_only_half_closed(trial))
		assert_true(clean);
	if (!clean)
		return;
	assert_true(trial->peer_ending == PEER_NOTIFIES || trial->peer_ending == PEER_CLOSES);
	assert_int_equal(trial->received_by_plain, trial->sent_by_peer);
}

static void plain_reads_on(struct trial *trial)
{
	char bytes[64 * KIB];

	while (trial->plain >= 0 && !trial->plain_saw_end) {
		int got = (int)recv(trial->plain, bytes, sizeof bytes, MSG_DONTWAIT);

		if (got < 0 && errno == EAGAIN)
			return;
		if (got <= 0) {
			trial->plain_saw_end = true;
			check_end_of_plain(trial, got == 0);
			return;
		}
		assert_true(memcmp(bytes, payload() + trial->received_by_plain, (size_t)got) == 0);
		trial->received_by_plain += got;
	}
}

/* A reset comes a moment after the last byte has been taken, so all of them read in turns. */
static bool all_plain_sides_have_ended(struct trial *trials)
{
	bool ended = true;

	for (int i = 0; i < TRIALS; i++) {
		plain_reads_on(&trials[i]);
		if (trials[i].plain >= 0 && !trials[i].plain_saw_end)
			ended = false;
	}
	return ended;
}

static void peer_reads_on(const struct trial *trial)
{
	char bytes[64 * KIB];
	SSL *ssl = trial->peer.ssl;
	int got, total = 0;

	do {
		assert_true(polls(trial->peer.fd, POLLIN, PATIENCE));
		got = (int)recv(trial->peer.fd, bytes, sizeof bytes, 0);
	} while (got > 0 && BIO_write(SSL_get_rbio(ssl), bytes, got) == got);
	while ((got = SSL_read(ssl, bytes, sizeof bytes)) > 0) {
		assert_true(memcmp(bytes, payload() + total, (size_t)got) == 0);
		total += got;
	}
	bool clean = SSL_get_shutdown(ssl) & SSL_RECEIVED_SHUTDOWN;
	if (both_only_half_closed(trial))
		assert_true(clean);
	if (clean)
		assert_int_equal(total, trial->sent_by_plain);
}

static void try_every_ending(tlssep_context_t *context, bool detach)
{
	static struct trial trials[TRIALS];
	bool can_count = geteuid() == 0;

	assert_ok(tlssep_check_identity(context, NULL));
	pid_t worker = own_process("tlssep-worker");
	int descriptors = can_count ? count_descriptors(worker) : 0;

	for (int i = 0; i < TRIALS; i++) {
		trials[i] = trial_number(i);
		trial_open(&trials[i], context, detach);
	}
	/* The pauses let the worker meet each step on its own. It must pass without them too. */
	nap(MOMENT);
	for (int i = 0; i < TRIALS; i++)
		end_one_side(&trials[i], true);
	nap(MOMENT);
	for (int i = 0; i < TRIALS; i++)
		end_one_side(&trials[i], false);
	nap(MOMENT);
	assert_soon(all_plain_sides_have_ended(trials));
	for (int i = 0; i < TRIALS; i++)
		if (trials[i].peer.fd >= 0)
			peer_reads_on(&trials[i]);

	/* The sides that only half-closed still hold their sockets. */
	if (can_count)
		assert_soon(count_descriptors(worker) == descriptors);
	assert_ok(tlssep_terminate(context));
	assert_soon(own_processes("").count == 0);
	for (int i = 0; i < TRIALS; i++) {
		SSL_free(trials[i].peer.ssl);
		close(trials[i].peer.fd);
		close(trials[i].plain);
	}
}

static void a_relay_ends_in_every_order(void **state)
{
	try_every_ending(*state, false);
}

static void a_detached_connection_ends_in_every_order(void **state)
{
	try_every_ending(*state, true);
}

static void open_with(tlssep_context_t *context, const int fds[2], unsigned long idle_timeout,
                      tlssep_desc_t *desc, struct peer *peer)
{
	tlssep_options_t options = { .expected_name = "localhost", .idle_timeout = idle_timeout };

	assert_ok(tlssep_start(context, fds[0], &options, desc));
	peer_init(peer, fds[1], true, TLS1_3_VERSION);
	assert_true(peer_handshake(peer));
	peer_flush(peer);
	assert_ok(tlssep_handshake(desc));
}

/* The peer takes nothing. With this option, our kernel soon reports it as it does a dead one. */
static void open_to_dead_peer(tlssep_context_t *context, tlssep_desc_t *desc, struct peer *peer)
{
	int fds[2], patience = 300;

	tcp_pair(fds);
	must(setsockopt(fds[0], IPPROTO_TCP, TCP_USER_TIMEOUT, &patience, sizeof patience));
	open_with(context, fds, 0, desc, peer);
}

static void a_dead_peer_fails_a_close_and_ends_a_relay(void **state)
{
	tlssep_desc_t descs[3];
	struct peer peers[3];
	int plain[2];

	for (int i = 0; i < 3; i++) {
		open_to_dead_peer(*state, &descs[i], &peers[i]);
		assert_ok(tlssep_write(&descs[i], payload(), UNREAD, NULL));
	}
	plain[0] = hand_over(&descs[0], false);
	plain[1] = hand_over(&descs[1], true);
	assert_fails(tlssep_close(&descs[2]), CLOSED, "cannot send to the peer");
	assert_ok(tlssep_terminate(*state));
	assert_soon(own_processes("").count == 0);

	for (int i = 0; i < 2; i++) {
		assert_int_equal(recv(plain[i], &(char){ 0 }, 1, 0), -1);
		assert_int_equal(errno, ECONNRESET);
		must(close(plain[i]));
	}
	for (int i = 0; i < 3; i++)
		peer_close(&peers[i]);
}

static void the_programs_limit_on_a_close_lets_the_decorator_end(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	assert_ok(tlssep_write(&desc, payload(), 2 * UNREAD, NULL));
	assert_ok(tlssep_settimeout(&desc, TLSSEP_CLOSE, MOMENT));
	assert_fails(tlssep_close(&desc), TIMEOUT, "timed out");
	assert_ok(tlssep_terminate(*state));
	assert_soon(own_processes("").count == 0);
	assert_in_range(peer_expect_cut(&peer), 0, 2 * UNREAD - 1);
	peer_close(&peer);
}

static void idle_timeout_cuts_only_a_connection_that_was_handed_over(void **state)
{
	tlssep_desc_t descs[3];
	struct peer peers[3];
	int fds[2];

	for (int i = 0; i < 3; i++) {
		tcp_pair(fds);
		open_with(*state, fds, MOMENT, &descs[i], &peers[i]);
	}
	for (int i = 0; i < 2; i++) {
		int plain = hand_over(&descs[i], i == 1);

		assert_true(polls(plain, POLLIN, PATIENCE));
		assert_int_equal(recv(plain, &(char){ 0 }, 1, 0), -1);
		assert_int_equal(peer_expect_cut(&peers[i]), 0);
		must(close(plain));
	}
	peer_send(&peers[2], "still here");
	expect_text(&descs[2], "still here");
	assert_ok(tlssep_close(&descs[2]));
	for (int i = 0; i < 3; i++)
		peer_close(&peers[i]);
}

/* The kernel takes all these bytes from the worker, so only the close is left to do. */
static void idle_timeout_holds_after_the_plain_side_has_closed(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int fds[2], room = UNREAD;

	tcp_pair(fds);
	must(setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &room, sizeof room));
	open_with(*state, fds, 10UL * MOMENT, &desc, &peer);
	int plain = hand_over(&desc, true);
	assert_int_equal(send(plain, payload(), UNREAD, 0), UNREAD);
	must(close(plain));
	assert_ok(tlssep_terminate(*state));
	assert_soon(own_processes("").count == 0);
	peer_close(&peer);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_relay_ends_in_every_order),
		TEST(a_detached_connection_ends_in_every_order),
		TEST(a_dead_peer_fails_a_close_and_ends_a_relay),
		TEST(the_programs_limit_on_a_close_lets_the_decorator_end),
		TEST(idle_timeout_cuts_only_a_connection_that_was_handed_over),
		TEST(idle_timeout_holds_after_the_plain_side_has_closed),
	};

	return RUN_TESTS(tests);
}
