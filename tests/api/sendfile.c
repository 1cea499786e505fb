/* tlssep_sendfile(): which bytes go out, in what order, and which files are refused. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

static void files_go_in_order_with_writes(void **state)
{
	int file = scratch_file("0123456789", 10);
	struct pair pair;

	pair_open(*state, &pair);
	must(lseek(file, 4, SEEK_SET));
	write_text(&pair.client, "<");
	assert_ok(tlssep_sendfile(&pair.client, file, 0, 10));
	write_text(&pair.client, "|");
	assert_ok(tlssep_sendfile(&pair.client, file, 7, 3));
	assert_ok(tlssep_sendfile(&pair.client, file, 2, 1));
	write_text(&pair.client, ">");
	expect_text(&pair.server, "<0123456789|7892>");
	assert_int_equal(lseek(file, 0, SEEK_CUR), 4);
	must(close(file));
	pair_close(&pair);
}

static void an_empty_range_sends_nothing(void **state)
{
	int empty = scratch_file("", 0);
	int file = scratch_file("abc", 3);
	struct pair pair;

	pair_open(*state, &pair);
	assert_ok(tlssep_sendfile(&pair.client, empty, 0, 0));
	assert_ok(tlssep_sendfile(&pair.client, file, 1, 0));
	assert_ok(tlssep_sendfile(&pair.client, file, 3, 0));
	pair_talk(&pair);
	pair_close(&pair);
	must(close(empty));
	must(close(file));
}

static void an_offset_beyond_four_gibibytes_works(void **state)
{
	const off_t offset = ((off_t)1 << 32) + 5;
	int file = must(memfd_create("sparse", 0));
	struct pair pair;

	must(pwrite(file, "far away", 8, offset));
	pair_open(*state, &pair);
	assert_ok(tlssep_sendfile(&pair.client, file, (uint64_t)offset, 8));
	expect_text(&pair.server, "far away");
	pair_close(&pair);
	must(close(file));
}

static void a_blocking_call_returns_once_the_range_is_read(void **state)
{
	int file = scratch_file(payload(), PAYLOAD_SIZE);
	struct pair pair;

	pair_open(*state, &pair);
	struct reader reader = { &pair.server, payload() + 1, PAYLOAD_SIZE - 2, MOMENT };
	pthread_t thread = start_reader(&reader);
	assert_ok(tlssep_sendfile(&pair.client, file, 1, PAYLOAD_SIZE - 2));
	must(ftruncate(file, 0));
	join_thread(thread);
	pair_close(&pair);
	must(close(file));
}

/* Leaves a file of PAYLOAD_SIZE bytes half read, behind a peer that reads nothing. */
static int stall_in_a_file(tlssep_context_t *context, tlssep_desc_t *desc, struct peer *peer)
{
	int file = scratch_file(payload(), PAYLOAD_SIZE);

	peer_open(context, TLS1_3_VERSION, desc, peer);
	assert_ok(tlssep_setnonblock(desc));
	assert_ok(tlssep_sendfile(desc, file, 0, PAYLOAD_SIZE));
	assert_true(polls(peer->fd, POLLIN, PATIENCE));
	return file;
}

static void nothing_is_taken_until_the_range_is_read(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int file = stall_in_a_file(*state, &desc, &peer);

	assert_false(polls(desc.notificationfd, POLLOUT, MOMENT));
	assert_again(write_byte(&desc));
	assert_again(tlssep_sendfile(&desc, file, 0, 1));
	assert_ok(tlssep_settimeout(&desc, TLSSEP_WRITE, MOMENT));
	assert_fails(tlssep_sendfile(&desc, file, 0, 1), TIMEOUT, "timed out");
	peer_expect(&peer, payload(), PAYLOAD_SIZE);
	assert_true(polls(desc.notificationfd, POLLOUT, PATIENCE));
	write_text(&desc, "after");
	peer_expect(&peer, "after", 5);
	assert_ok(tlssep_close(&desc));
	peer_close(&peer);
	must(close(file));
}

static void a_taken_range_outlives_both_descriptors(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;

	must(close(stall_in_a_file(*state, &desc, &peer)));
	assert_ok(tlssep_close(&desc));
	peer_expect(&peer, payload(), PAYLOAD_SIZE);
	peer_expect_close_notify(&peer);
	peer_close(&peer);
}

static void a_file_that_shrinks_breaks_only_its_connection(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	struct pair other;

	pair_open(*state, &other);
	int file = stall_in_a_file(*state, &desc, &peer);
	must(ftruncate(file, PAYLOAD_SIZE / 2));
	assert_in_range(peer_expect_cut(&peer), 1, PAYLOAD_SIZE / 2);
	assert_true(polls(desc.notificationfd, POLLOUT, PATIENCE));
	assert_fails(write_byte(&desc), FILE, "shrunk");
	assert_fails(read_nothing(&desc), FILE, "shrunk");
	tlssep_close(&desc);
	peer_close(&peer);
	must(close(file));
	pair_talk(&other);
	pair_close(&other);
}

static void a_range_beyond_the_end_is_refused(void **state)
{
	int file = scratch_file(payload(), 10);
	struct pair pair;

	pair_open(*state, &pair);
	assert_fails(tlssep_sendfile(&pair.client, file, 0, 11), FILE, "has 10 bytes");
	assert_fails(tlssep_sendfile(&pair.client, file, 11, 0), FILE, "has 10 bytes");
	assert_fails(tlssep_sendfile(&pair.client, file, 2, UINT64_MAX), FILE, "has 10 bytes");
	pair_talk(&pair);
	pair_close(&pair);
	must(close(file));
}

/* Takes the descriptor. */
static void assert_unfit(tlssep_context_t *context, int fd, const char *words)
{
	struct pair pair;

	pair_open(context, &pair);
	assert_fails(tlssep_sendfile(&pair.client, fd, 0, 1), FILE, words);
	must(close(fd));
	pair_talk(&pair);
	pair_close(&pair);
}

static void what_is_no_regular_file_is_refused(void **state)
{
	struct path directory = scratch(".");
	int fds[2];

	must(pipe(fds));
	must(write(fds[1], "x", 1));
	assert_unfit(*state, fds[0], "not a regular file");
	must(close(fds[1]));
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	assert_unfit(*state, fds[0], "not a regular file");
	must(close(fds[1]));
	assert_unfit(*state, must(open(directory.text, O_RDONLY)), "not a regular file");
	assert_unfit(*state, must(open("/dev/zero", O_RDONLY)), "not a regular file");
}

static void a_descriptor_that_cannot_read_is_refused(void **state)
{
	struct path path = scratch("ca.pem");

	assert_unfit(*state, must(open(path.text, O_WRONLY)), "not open for reading");
	assert_unfit(*state, must(open(path.text, O_PATH)), "not open for reading");
}

static void procfs_is_refused(void **state)
{
	assert_unfit(*state, must(open("/proc/self/status", O_RDONLY)), "procfs");
}

static void sysfs_is_refused(void **state)
{
	int fd = open("/sys/devices/system/cpu/online", O_RDONLY);

	if (fd < 0)
		skip();
	assert_unfit(*state, fd, "sysfs");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(files_go_in_order_with_writes),
		TEST(an_empty_range_sends_nothing),
		TEST(an_offset_beyond_four_gibibytes_works),
		TEST(a_blocking_call_returns_once_the_range_is_read),
		TEST(nothing_is_taken_until_the_range_is_read),
		TEST(a_taken_range_outlives_both_descriptors),
		TEST(a_file_that_shrinks_breaks_only_its_connection),
		TEST(a_range_beyond_the_end_is_refused),
		TEST(what_is_no_regular_file_is_refused),
		TEST(a_descriptor_that_cannot_read_is_refused),
		TEST(procfs_is_refused),
		TEST(sysfs_is_refused),
	};

	return RUN_TESTS(tests);
}
