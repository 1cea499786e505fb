/* Connections with no socket, whose ciphertext the program carries with tlssep_feed(). */
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "support.h"

/* Two ends in memory. Nothing here waits or polls: a feed returns with the work done. */
struct link {
	struct end {
		tlssep_desc_t desc;
		char sent[64 * KIB]; /* ciphertext that the other end has not yet consumed */
		int size;
	} client, server;
	int piece; /* the most bytes that one call takes or gives */
};

/* Tells whether any byte moved. */
static bool feed(struct end *end, struct end *other, int piece)
{
	int offered = MIN(other->size, piece);
	int room = MIN((int)sizeof end->sent - end->size, piece);
	int consumed, produced;

	if (room == 0)
		return false;
	tlssep_status_t status = tlssep_feed(&end->desc, other->sent, offered, &consumed,
	                                     end->sent + end->size, room, &produced);
	if (status != TLSSEP_STATUS_AGAIN) {
		assert_ok(status);
		assert_int_equal(consumed, offered);
	}
	assert_in_range(consumed, 0, offered);
	assert_in_range(produced, 0, room);
	other->size -= consumed;
	memmove(other->sent, other->sent + consumed, (size_t)other->size);
	end->size += produced;
	return consumed > 0 || produced > 0;
}

static void carry(struct link *link)
{
	for (bool moved = true; moved;) {
		moved = feed(&link->client, &link->server, link->piece);
		moved |= feed(&link->server, &link->client, link->piece);
	}
}

static void link_open(tlssep_context_t *context, int piece, struct link *link)
{
	*link = (struct link){ .piece = piece };
	start(context, -1, TLSSEP_NO_SOCKET, &link->client.desc);
	start(context, -1, TLSSEP_NO_SOCKET | TLSSEP_SERVER, &link->server.desc);
	assert_again(tlssep_handshake(&link->client.desc));
	carry(link);
	assert_ok(tlssep_handshake(&link->client.desc));
	assert_ok(tlssep_handshake(&link->server.desc));
}

static void link_close(struct link *link)
{
	tlssep_close(&link->client.desc);
	tlssep_close(&link->server.desc);
}

/* Reads what is there, which continues payload() from *total. */
static tlssep_status_t read_available(tlssep_desc_t *desc, int *total)
{
	char buf[64 * KIB];
	tlssep_status_t status;
	int got;

	while ((status = tlssep_read(desc, buf, sizeof buf, &got)) == TLSSEP_STATUS_OK && got > 0) {
		assert_true(memcmp(buf, payload() + *total, (size_t)got) == 0);
		*total += got;
	}
	return status;
}

static void a_whole_conversation_works_in_pieces_of_any_size(void **state)
{
	const int pieces[] = { 1, 7, 1000, INT_MAX };
	int file = scratch_file(payload(), 300);

	for (size_t i = 0; i < COUNT(pieces); i++) {
		struct link link;
		int total = 0;

		link_open(*state, pieces[i], &link);
		assert_again(read_nothing(&link.server.desc));
		assert_ok(tlssep_write(&link.client.desc, payload(), 100, &(int){ 0 }));
		assert_ok(tlssep_sendfile(&link.client.desc, file, 100, 200));
		assert_ok(tlssep_shutdown(&link.client.desc));
		carry(&link);
		assert_ok(read_available(&link.server.desc, &total));
		assert_int_equal(total, 300);

		assert_ok(tlssep_write(&link.server.desc, payload() + 300, 50, &(int){ 0 }));
		assert_ok(tlssep_shutdown(&link.server.desc));
		carry(&link);
		assert_ok(read_available(&link.client.desc, &total));
		assert_int_equal(total, 350);
		assert_ok(tlssep_close(&link.client.desc));
		assert_ok(tlssep_close(&link.server.desc));
	}
	must(close(file));
}

static void unread_plaintext_holds_back_the_input_and_loses_none(void **state)
{
	int file = scratch_file(payload(), PAYLOAD_SIZE);
	struct link link;
	int consumed, produced;

	link_open(*state, INT_MAX, &link);
	assert_ok(tlssep_sendfile(&link.client.desc, file, 0, PAYLOAD_SIZE));
	carry(&link);
	assert_again(tlssep_feed(&link.server.desc, link.client.sent, link.client.size, &consumed,
	                         link.server.sent, 1, &produced));
	assert_int_equal(consumed + produced, 0);

	for (int total = 0; total < PAYLOAD_SIZE; carry(&link)) {
		int before = total;

		assert_again(read_available(&link.server.desc, &total));
		assert_true(total > before);
	}
	link_close(&link);
	must(close(file));
}

static void output_that_does_not_fit_is_work_left(void **state)
{
	char hello[16 * KIB];
	tlssep_desc_t desc;
	int produced;

	start(*state, -1, TLSSEP_NO_SOCKET, &desc);
	assert_again(tlssep_feed(&desc, NULL, 0, NULL, hello, 5, &produced));
	assert_int_equal(produced, 5);
	assert_int_equal(hello[0], SSL3_RT_HANDSHAKE);

	int length = (unsigned char)hello[3] << 8 | (unsigned char)hello[4];
	assert_ok(tlssep_feed(&desc, NULL, 0, NULL, hello, length, &produced));
	assert_int_equal(produced, length);
	assert_ok(tlssep_feed(&desc, NULL, 0, NULL, hello, sizeof hello, &produced));
	assert_int_equal(produced, 0);
	assert_ok(tlssep_close(&desc));
}

static void an_early_end_of_the_transport_is_truncation(void **state)
{
	struct link link;
	struct end *server = &link.server;
	int total = 0;

	link_open(*state, INT_MAX, &link);
	assert_ok(tlssep_write(&link.client.desc, payload(), 5, &(int){ 0 }));
	carry(&link);
	assert_ok(tlssep_feed(&server->desc, NULL, TLSSEP_FEED_END, NULL, server->sent,
	                      sizeof server->sent, &server->size));
	assert_fails(read_available(&server->desc, &total), TRUNCATED, "close_notify");
	assert_int_equal(total, 5);
	link_close(&link);
}

static void a_refusal_comes_from_the_handshake_and_its_alert_from_feed(void **state)
{
	tlssep_options_t options = { .flags = TLSSEP_NO_SOCKET, .expected_name = "other.test" };
	struct link link = { .piece = INT_MAX };

	assert_ok(tlssep_start(*state, -1, &options, &link.client.desc));
	start(*state, -1, TLSSEP_NO_SOCKET | TLSSEP_SERVER, &link.server.desc);
	carry(&link);
	assert_fails(tlssep_handshake(&link.client.desc), UNTRUSTED, "other.test");
	assert_fails(tlssep_handshake(&link.server.desc), REFUSED, "certificate");
	link_close(&link);
}

static void feeding_a_dead_worker_fails_without_sigpipe(void **state)
{
	struct link link;
	char out[100];

	link_open(*state, INT_MAX, &link);
	kill_process(own_process("tlssep-worker"));
	assert_fails(
		tlssep_feed(&link.client.desc, "x", 1, &(int){ 0 }, out, sizeof out, &(int){ 0 }),
		DIED, "worker");
	link_close(&link);
}

static void the_end_of_the_handshake_is_nothing_to_read(void **state)
{
	struct link link = { .piece = INT_MAX };
	unsigned ready;

	start(*state, -1, TLSSEP_NO_SOCKET, &link.client.desc);
	start(*state, -1, TLSSEP_NO_SOCKET | TLSSEP_SERVER, &link.server.desc);
	carry(&link);
	assert_fails(tlssep_poll(&link.client.desc, 0), TIMEOUT, "timed out");
	assert_again(read_nothing(&link.client.desc));
	assert_ok(tlssep_wait(&link.server.desc, TLSSEP_READ | TLSSEP_WRITE, PATIENCE, &ready));
	assert_int_equal(ready, TLSSEP_WRITE);
	write_text(&link.server.desc, "x");
	carry(&link);
	assert_ok(tlssep_poll(&link.client.desc, 0));
	expect_text(&link.client.desc, "x");
	link_close(&link);
}

static void a_stopped_worker_gives_again_and_takes_each_byte_once(void **state)
{
	struct link link;
	int total = 0;

	link_open(*state, INT_MAX, &link);
	assert_ok(tlssep_write(&link.client.desc, payload(), 1000, &(int){ 0 }));
	assert_true(feed(&link.client, &link.server, INT_MAX));
	pid_t worker = own_process("tlssep-worker");
	stop_process(worker);
	int64_t began = now();
	for (int i = 0; i < 3; i++)
		assert_false(feed(&link.server, &link.client, INT_MAX));
	assert_true(now() - began < PATIENCE);

	/* This call passes over the late reply. The input then comes again in smaller pieces. */
	must(kill(worker, SIGCONT));
	assert_ok(tlssep_check_identity(*state, NULL));
	assert_ok(tlssep_write(&link.client.desc, payload() + 1000, 1000, &(int){ 0 }));
	link.piece = 300;
	carry(&link);
	assert_again(read_available(&link.server.desc, &total));
	assert_int_equal(total, 2000);
	link_close(&link);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_whole_conversation_works_in_pieces_of_any_size),
		TEST(unread_plaintext_holds_back_the_input_and_loses_none),
		TEST(output_that_does_not_fit_is_work_left),
		TEST(an_early_end_of_the_transport_is_truncation),
		TEST(a_refusal_comes_from_the_handshake_and_its_alert_from_feed),
		TEST(feeding_a_dead_worker_fails_without_sigpipe),
		TEST(the_end_of_the_handshake_is_nothing_to_read),
		TEST(a_stopped_worker_gives_again_and_takes_each_byte_once),
	};

	return RUN_TESTS(tests);
}
