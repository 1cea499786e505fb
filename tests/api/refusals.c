/* Bad arguments, calls at the wrong time and unfit descriptors. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

static void every_status_has_a_description_of_its_own(void **state)
{
	const tlssep_status_t unknown = TLSSEP_STATUS_CANCELLED + 1;

	(void)state;
	for (tlssep_status_t status = TLSSEP_STATUS_OK; status <= unknown; status++)
		for (tlssep_status_t other = TLSSEP_STATUS_OK; other < status; other++)
			assert_string_not_equal(tlssep_strerror(status), tlssep_strerror(other));
	assert_string_equal(tlssep_strerror((tlssep_status_t)-1), tlssep_strerror(unknown));
}

static void again_leaves_the_detail_alone(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);
	assert_ok(tlssep_setnonblock(&pair.client));
	tlssep_status_t status = tlssep_init(NULL);
	assert_again(read_nothing(&pair.client));
	assert_fails(status, INVALID, "context is NULL");
	pair_close(&pair);
}

static void assert_context_is_refused(tlssep_context_t *context)
{
	tlssep_desc_t desc;
	int fds[2];

	assert_fails(tlssep_mode(context, NULL), INVALID, "not initialised");
	assert_fails(tlssep_check_identity(context, NULL), INVALID, "not initialised");
	tcp_pair(fds);
	assert_fails(tlssep_connect(context, fds[0], "localhost", NULL, &desc), INVALID,
	             "not initialised");
	assert_fails(tlssep_accept(context, fds[1], NULL, NULL, &desc), INVALID, "not initialised");
	assert_false(is_open(fds[0]) || is_open(fds[1]));
}

static void a_context_must_be_initialised(void **state)
{
	tlssep_context_options_t too_many = { .lanes = TLSSEP_MAX_LANES + 1 };

	assert_fails(tlssep_init(NULL), INVALID, "context is NULL");
	assert_fails(tlssep_terminate(NULL), INVALID, "context is NULL");
	assert_context_is_refused(NULL);
	assert_ok(tlssep_terminate(*state));
	assert_context_is_refused(*state);
	assert_fails(tlssep_init_with(*state, &too_many), INVALID, "at most 64 lanes");
	assert_context_is_refused(*state);
}

static void assert_not_open(tlssep_desc_t *desc)
{
	char buf[TLSSEP_MAX_NAME_SIZE];
	int size;

	assert_fails(tlssep_handshake(desc), INVALID, "not open");
	assert_fails(read_nothing(desc), INVALID, "not open");
	assert_fails(tlssep_peek(desc, buf, 1, &size), INVALID, "not open");
	assert_fails(write_byte(desc), INVALID, "not open");
	assert_fails(tlssep_sendfile(desc, -1, 0, 0), INVALID, "not open");
	assert_fails(tlssep_flush(desc), INVALID, "not open");
	assert_fails(tlssep_shutdown(desc), INVALID, "not open");
	assert_fails(tlssep_feed(desc, NULL, 0, &size, buf, 1, &size), INVALID, "not open");
	assert_fails(tlssep_setnonblock(desc), INVALID, "not open");
	assert_fails(tlssep_settimeout(desc, TLSSEP_READ, 1), INVALID, "not open");
	assert_fails(tlssep_poll(desc, 0), INVALID, "not open");
	assert_fails(tlssep_wait(desc, TLSSEP_READ, 0, NULL), INVALID, "not open");
	assert_fails(tlssep_info(desc, TLSSEP_INFO_VERSION, buf, sizeof buf, NULL), INVALID,
	             "not open");
}

static void a_connection_must_be_open(void **state)
{
	struct pair pair;

	assert_not_open(NULL);
	assert_fails(tlssep_close(NULL), INVALID, "descriptor is NULL");
	pair_open(*state, &pair);
	pair_close(&pair);
	assert_not_open(&pair.client);
	assert_ok(tlssep_close(&pair.client));
}

static void bad_arguments_leave_the_connection_intact(void **state)
{
	struct pair pair;
	tlssep_desc_t *desc = &pair.client;
	char buf[TLSSEP_MAX_NAME_SIZE];
	int size;

	pair_open(*state, &pair);
	assert_fails(tlssep_read(desc, NULL, 1, &size), INVALID, "needs a buffer");
	assert_fails(tlssep_read(desc, buf, 0, &size), INVALID, "at least one byte");
	assert_fails(tlssep_peek(desc, buf, -1, &size), INVALID, "at least one byte");
	assert_fails(tlssep_read(desc, buf, 1, NULL), INVALID, "count");
	assert_fails(tlssep_write(desc, NULL, 1, &size), INVALID, "needs a buffer");
	assert_fails(tlssep_write(desc, buf, -1, &size), INVALID, "0 or more");
	assert_ok(tlssep_write(desc, NULL, 0, &size));
	assert_int_equal(size, 0);
	assert_fails(tlssep_sendfile(desc, -1, 0, 1), FILE, "Bad file descriptor");
	assert_fails(tlssep_feed(desc, NULL, 0, &size, buf, 1, &size), INVALID, "NO_SOCKET");
	assert_fails(tlssep_settimeout(desc, 0, 1), INVALID, "applies to");
	assert_fails(tlssep_settimeout(desc, TLSSEP_CLOSE << 1, 1), INVALID, "applies to");
	assert_fails(tlssep_settimeout(desc, TLSSEP_READ, -2), INVALID, "-1 or more");
	assert_fails(tlssep_wait(desc, 0, 0, NULL), INVALID, "wait takes");
	assert_fails(tlssep_wait(desc, TLSSEP_CLOSE, 0, NULL), INVALID, "wait takes");
	assert_fails(tlssep_wait(desc, TLSSEP_READ, -2, NULL), INVALID, "-1 or more");
	assert_fails(tlssep_info(desc, TLSSEP_INFO_PEER_NAMES + 1, buf, sizeof buf, NULL), INVALID,
	             "kind of fact");
	assert_fails(tlssep_info(desc, TLSSEP_INFO_VERSION, NULL, 1, NULL), INVALID, "no buffer");
	assert_ok(tlssep_setnonblock(desc));
	assert_fails(tlssep_write(desc, "x", 1, NULL), INVALID, "count");
	pair_talk(&pair);
	pair_close(&pair);
}

static void a_fact_needs_room_for_its_nul(void **state)
{
	char buf[sizeof "TLSv1.3"];
	struct pair pair;
	size_t length;

	pair_open(*state, &pair);
	assert_fails(tlssep_info(&pair.client, TLSSEP_INFO_VERSION, buf, sizeof buf - 1, &length),
	             LIMIT, "8 bytes");
	assert_int_equal(length, sizeof buf - 1);
	assert_ok(tlssep_info(&pair.client, TLSSEP_INFO_VERSION, buf, sizeof buf, NULL));
	assert_string_equal(buf, "TLSv1.3");
	pair_close(&pair);
}

static void bad_arguments_to_feed_are_refused(void **state)
{
	tlssep_desc_t desc;
	char buf[1] = "";
	int size;

	start(*state, -1, TLSSEP_NO_SOCKET, &desc);
	assert_fails(tlssep_feed(&desc, buf, -2, &size, buf, 1, &size), INVALID, "feeding needs");
	assert_fails(tlssep_feed(&desc, NULL, 1, &size, buf, 1, &size), INVALID, "feeding needs");
	assert_fails(tlssep_feed(&desc, buf, 1, NULL, buf, 1, &size), INVALID, "feeding needs");
	assert_fails(tlssep_feed(&desc, buf, 1, &size, NULL, 1, &size), INVALID, "feeding needs");
	assert_fails(tlssep_feed(&desc, buf, 1, &size, buf, 0, &size), INVALID, "feeding needs");
	assert_fails(tlssep_feed(&desc, buf, 1, &size, buf, 1, NULL), INVALID, "feeding needs");
	assert_fails(tlssep_settimeout(&desc, TLSSEP_READ, -1), INVALID, "cannot block");
	assert_ok(tlssep_close(&desc));
}

/* The socket is closed, and nothing was sent on it. */
static void assert_options_fail(tlssep_context_t *context, tlssep_options_t options,
                                tlssep_status_t expected, const char *words)
{
	tlssep_desc_t desc;
	int fds[2];

	tcp_pair(fds);
	tlssep_status_t status =
		tlssep_start(context, fds[0], &options, &desc) ?: tlssep_handshake(&desc);
	check_status(status, expected, words, "the handshake", __FILE__, __LINE__);
	assert_ok(tlssep_close(&desc));
	assert_true(polls(fds[1], POLLIN, PATIENCE));
	assert_int_equal(read(fds[1], &(char){ 0 }, 1), 0);
	must(close(fds[1]));
}

/* A newer header may have put a stricter option there, which this library must not drop. */
static void a_reserved_option_is_refused(void **state)
{
	tlssep_options_t options = { .expected_name = "localhost" };

	for (size_t i = 0; i < COUNT(options.reserved); i++) {
		options.reserved[i] = &options;
		assert_options_fail(*state, options, TLSSEP_STATUS_INVALID, "reserved");
		options.reserved[i] = NULL;
	}
}

static void bad_options_are_refused(void **state)
{
	static char huge[10000], long_protocol[257];
	const struct {
		tlssep_options_t options;
		const char *words;
	} cases[] = {
		{ { .flags = TLSSEP_NO_SOCKET }, "takes -1" },
		{ { .flags = TLSSEP_SERVER | 1U << 31 }, "flag" },
		{ { .flags = TLSSEP_SERVER | TLSSEP_NO_IDENTITY }, "is for clients" },
		{ { .flags = TLSSEP_NAMELESS, .expected_name = "localhost" }, "server" },
		{ { .flags = TLSSEP_SERVER | TLSSEP_NAMELESS, .expected_name = "a" }, "not both" },
		{ { .flags = TLSSEP_CLIENT_CERT, .expected_name = "localhost" }, "server" },
		{ { .flags = TLSSEP_OPTIONAL_CERT, .expected_name = "localhost" }, "server" },
		{ { .flags = TLSSEP_SERVER, .server_name = "localhost" }, "client" },
		{ { .flags = TLSSEP_SERVER, .alpn = "h2,,http/1.1" }, "alpn takes" },
		{ { .flags = TLSSEP_SERVER, .alpn = long_protocol }, "alpn takes" },
		{ { .flags = TLSSEP_SERVER, .alpn = huge }, "too long" },
		{ { .expected_name = "localhost", .ca = { huge, 0 } }, "is empty" },
		{ { .expected_name = "localhost", .key = { NULL, 1 } }, "has no data" },
	};
	tlssep_options_t too_much = { .expected_name = "localhost",
		                      .ca = { payload(), TLSSEP_MAX_SUPPLIED },
		                      .crl = { payload(), 1 } };

	memset(huge, 'x', sizeof huge - 1);
	memset(long_protocol, 'x', sizeof long_protocol - 1);
	for (size_t i = 0; i < COUNT(cases); i++)
		assert_options_fail(*state, cases[i].options, TLSSEP_STATUS_INVALID,
		                    cases[i].words);
	assert_options_fail(*state, too_much, TLSSEP_STATUS_LIMIT, "exceed 500000 bytes");
	assert_options_fail(*state, (tlssep_options_t){ 0 }, TLSSEP_STATUS_NAME, "no name");
	assert_options_fail(*state, (tlssep_options_t){ .expected_name = "a..test" },
	                    TLSSEP_STATUS_NAME, "empty label");
	assert_context_works(*state);
}

static void the_socket_is_taken_even_with_no_place_for_the_connection(void **state)
{
	int fds[2];

	tcp_pair(fds);
	assert_fails(tlssep_connect(*state, fds[0], "localhost", NULL, NULL), INVALID, "NULL");
	assert_false(is_open(fds[0]));
	must(close(fds[1]));
}

static void assert_unfit(tlssep_context_t *context, int fd, const char *words)
{
	char name[TLSSEP_MAX_NAME_SIZE] = "stale";
	tlssep_desc_t desc;

	memset(&desc, 0xff, sizeof desc);
	assert_fails(tlssep_connect(context, fd, "localhost", name, &desc), INVALID, words);
	assert_string_equal(name, "");
	assert_false(is_open(fd));
	assert_not_open(&desc);
	assert_ok(tlssep_close(&desc));
}

static void unfit_descriptors_are_refused_and_closed(void **state)
{
	int listener = tcp_bound();
	int fds[2];

	assert_context_works(*state);
	assert_unfit(*state, -1, "stream socket");
	assert_unfit(*state, INT_MAX, "stream socket");
	assert_unfit(*state, scratch_file("", 0), "stream socket");
	assert_unfit(*state, must(open("/dev/null", O_RDWR)), "stream socket");
	must(pipe(fds));
	assert_unfit(*state, fds[0], "stream socket");
	assert_unfit(*state, fds[1], "stream socket");
	must(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds));
	assert_unfit(*state, fds[0], "stream socket");
	must(close(fds[1]));
	must(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds));
	assert_unfit(*state, fds[0], "stream socket");
	must(close(fds[1]));
	assert_unfit(*state, tcp_bound(), "connected");
	must(listen(listener, 1));
	assert_unfit(*state, listener, "connected");
	assert_context_works(*state);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_status_has_a_description_of_its_own),
		TEST(again_leaves_the_detail_alone),
		TEST(a_context_must_be_initialised),
		TEST(a_connection_must_be_open),
		TEST(bad_arguments_leave_the_connection_intact),
		TEST(a_fact_needs_room_for_its_nul),
		TEST(bad_arguments_to_feed_are_refused),
		TEST(a_reserved_option_is_refused),
		TEST(bad_options_are_refused),
		TEST(the_socket_is_taken_even_with_no_place_for_the_connection),
		TEST(unfit_descriptors_are_refused_and_closed),
	};

	return RUN_TESTS(tests);
}
