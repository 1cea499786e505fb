/* At a limit, the new connection fails with a clear status and the others go on. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

static void set_limit(pid_t pid, unsigned resource, rlim_t soft)
{
	struct rlimit limit;

	must(prlimit(pid, resource, NULL, &limit));
	limit.rlim_cur = soft;
	must(prlimit(pid, resource, &limit, NULL));
}

/* Descriptors that leave the program only a few. */
struct hoard {
	int count;
	int fd[128];
};

static struct hoard hoard_all_but(int spare)
{
	struct hoard hoard = { 0 };

	set_limit(0, RLIMIT_NOFILE, COUNT(hoard.fd));
	for (int fd; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;)
		hoard.fd[hoard.count++] = fd;
	assert_int_equal(errno, EMFILE);
	while (spare-- > 0)
		must(close(hoard.fd[--hoard.count]));
	return hoard;
}

static void hoard_release(struct hoard *hoard)
{
	while (hoard->count > 0)
		must(close(hoard->fd[--hoard->count]));
}

/* With one more descriptor each time, the call fails at each of its steps in turn. */
static void assert_fails_until_it_fits(tlssep_status_t (*call)(tlssep_context_t *),
                                       tlssep_context_t *context)
{
	for (int spare = 0;; spare++) {
		int descriptors = count_descriptors(getpid());
		struct hoard hoard = hoard_all_but(spare);
		tlssep_status_t status = call(context);

		hoard_release(&hoard);
		if (status == TLSSEP_STATUS_OK && spare > 0)
			return;
		assert_fails(status, LIMIT, "Too many open files");
		assert_int_equal(count_descriptors(getpid()), descriptors);
		assert_in_range(spare, 0, 16);
	}
}

static tlssep_status_t make_lane(tlssep_context_t *context)
{
	return tlssep_check_identity(context, NULL);
}

static tlssep_status_t make_connection(tlssep_context_t *context)
{
	tlssep_options_t options = { .flags = TLSSEP_SERVER | TLSSEP_NO_SOCKET };
	tlssep_desc_t desc;

	return tlssep_start(context, -1, &options, &desc) ?: tlssep_close(&desc);
}

static void the_program_runs_out_of_descriptors(void **state)
{
	assert_ok(tlssep_terminate(*state));
	if (in_child()) {
		tlssep_desc_t desc;
		struct pair pair;
		int fds[2];

		assert_fails_until_it_fits(tlssep_init, *state);
		assert_fails_until_it_fits(make_lane, *state);
		pair_open(*state, &pair);
		assert_fails_until_it_fits(make_connection, *state);

		tcp_pair(fds);
		struct hoard hoard = hoard_all_but(0);
		assert_fails(tlssep_connect(*state, fds[0], "localhost", NULL, &desc), LIMIT,
		             "Too many open files");
		await_hangup(fds[1]);
		pair_talk(&pair);
		pair_close(&pair);
		hoard_release(&hoard);
		assert_context_works(*state);
		_exit(0);
	}
}

static void the_worker_runs_out_of_descriptors(void **state)
{
	struct pair pair;

	pair_open(*state, &pair);

	/* A connection takes two, so one limit leaves room for half of them and the other for none.
	 */
	for (rlim_t limit = 40; limit < 42; limit++) {
		tlssep_desc_t descs[40];
		struct peer peers[COUNT(descs)];
		int count = 0;

		set_limit(own_process("tlssep-worker"), RLIMIT_NOFILE, limit);
		for (bool served = true; served; count++) {
			int fds[2];

			assert_in_range(count, 0, COUNT(descs) - 1);
			tcp_pair(fds);
			start(*state, fds[0], 0, &descs[count]);
			peer_init(&peers[count], fds[1], true, TLS1_3_VERSION);
			served = peer_handshake(&peers[count]);
		}
		assert_true(polls(descs[count - 1].notificationfd, POLLIN, PATIENCE));
		assert_fails(tlssep_handshake(&descs[count - 1]), LIMIT, "descriptors");
		pair_talk(&pair);
		while (count-- > 0) {
			peer_close(&peers[count]);
			tlssep_close(&descs[count]);
		}
	}
	pair_close(&pair);
	assert_context_works(*state);
}

static void the_worker_has_no_descriptor_for_a_file(void **state)
{
	int file = scratch_file(payload(), MIB);
	struct pair pair, other;

	pair_open(*state, &pair);
	pair_open(*state, &other);
	set_limit(own_process("tlssep-worker"), RLIMIT_NOFILE, 3);
	assert_fails(tlssep_sendfile(&pair.client, file, 0, MIB), LIMIT, "no descriptor left");
	assert_fails(read_nothing(&pair.server), TRUNCATED, "");
	tlssep_close(&pair.client);
	tlssep_close(&pair.server);
	pair_talk(&other);
	pair_close(&other);
	must(close(file));
}

static void the_worker_has_no_descriptor_for_a_detach(void **state)
{
	struct pair pair;
	int fd;

	pair_open(*state, &pair);
	set_limit(own_process("tlssep-worker"), RLIMIT_NOFILE, 3);
	assert_ok(tlssep_detach(&pair.client, &fd));
	assert_int_equal(read(fd, &(char){ 0 }, 1), -1);
	assert_int_equal(errno, ECONNRESET);
	assert_fails(read_nothing(&pair.server), TRUNCATED, "close_notify");
	tlssep_close(&pair.server);
	must(close(fd));
}

/* A server whose client has already gone: it soon costs no more than a slot and a descriptor. */
static tlssep_status_t occupy_slot(tlssep_context_t *context, tlssep_desc_t *desc)
{
	int fds[2];

	must(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	must(close(fds[1]));
	return tlssep_start(context, fds[0], &(tlssep_options_t){ .flags = TLSSEP_SERVER }, desc);
}

/* Fills the lane beside one working pair, and gives the number of connections that it held. */
static int fill_lane(tlssep_context_t *context, const char *words)
{
	static tlssep_desc_t descs[TLSSEP_MAX_CONNECTIONS];
	tlssep_status_t status;
	struct pair pair;
	int count = 0;

	pair_open(context, &pair);
	while ((status = occupy_slot(context, &descs[count])) == TLSSEP_STATUS_OK)
		assert_in_range(++count, 1, COUNT(descs) - 2);
	assert_fails(status, LIMIT, words);
	pair_talk(&pair);

	assert_ok(tlssep_close(&descs[0]));
	assert_soon(occupy_slot(context, &descs[0]) == TLSSEP_STATUS_OK);
	for (int i = 0; i < count; i++)
		assert_ok(tlssep_close(&descs[i]));
	pair_close(&pair);
	return count + 2;
}

static void a_lane_holds_the_stated_number_of_connections(void **state)
{
	struct rlimit limit;

	must(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < TLSSEP_MAX_CONNECTIONS + 1000)
		skip();
	set_limit(0, RLIMIT_NOFILE, limit.rlim_max);
	assert_int_equal(fill_lane(*state, "limit of 16384 connections"), TLSSEP_MAX_CONNECTIONS);
	assert_context_works(*state);
}

static void a_file_size_limit_lowers_the_connection_limit(void **state)
{
	if (in_child()) {
		set_limit(0, RLIMIT_FSIZE, (rlim_t)MIB / 2);
		assert_fails(make_connection(*state), LIMIT, "RLIMIT_FSIZE");
		set_limit(0, RLIMIT_FSIZE, (rlim_t)16 * MIB);
		assert_in_range(fill_lane(*state, "set by RLIMIT_FSIZE"), 3, 32);
		_exit(0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_program_runs_out_of_descriptors),
		TEST(the_worker_runs_out_of_descriptors),
		TEST(the_worker_has_no_descriptor_for_a_file),
		TEST(the_worker_has_no_descriptor_for_a_detach),
		TEST(a_lane_holds_the_stated_number_of_connections),
		TEST(a_file_size_limit_lowers_the_connection_limit),
	};

	return RUN_TESTS(tests);
}
