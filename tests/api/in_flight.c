/*
 * The kernel refuses to pass a descriptor while its user has more than RLIMIT_NOFILE on their way.
 * That passes as they are received, so a burst only has to wait. Root is exempt from the limit.
 */
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

enum { LANES = 4, UNPRIVILEGED_ID = 64321 };

/* Shared between the test and its child. */
struct burst {
	_Atomic bool may_begin;
	_Atomic int started;
};

static void become_ordinary(struct rlimit limit)
{
	must(setrlimit(RLIMIT_NOFILE, &limit));
	if (geteuid() == 0)
		must(setuid(UNPRIVILEGED_ID));
}

/* Each client has left already. Only a worker that has received the socket can report that. */
static void start_burst(tlssep_context_t *context, struct burst *burst, int count)
{
	static tlssep_desc_t descs[1024];

	for (int i = 0; i < LANES; i++)
		assert_ok(tlssep_check_identity(context, NULL));
	burst->started = 0;
	assert_soon(burst->may_begin);
	for (int i = 0; i < count; i++) {
		int fds[2];

		must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
		must(close(fds[1]));
		start(context, fds[0], TLSSEP_SERVER, &descs[i]);
		burst->started++;
	}
	for (int i = 0; i < count; i++)
		assert_fails(tlssep_handshake(&descs[i]), TRUNCATED, "");
}

/* A connection puts two descriptors on their way, and leaves one with the program. */
static void check_burst_on_stopped_lanes(tlssep_context_t *context, struct rlimit limit)
{
	struct burst *burst = mmap(NULL, sizeof *burst, PROT_READ | PROT_WRITE,
	                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int count = (int)limit.rlim_cur * 5 / 8;

	assert_true(burst != MAP_FAILED);
	burst->started = -1;
	assert_ok(tlssep_terminate(context));
	configure("");
	assert_ok(tlssep_init_with(context, &(tlssep_context_options_t){ .lanes = LANES }));
	pid_t child = fork_child();
	if (child == 0) {
		become_ordinary(limit);
		start_burst(context, burst, count);
		_exit(0);
	}
	assert_soon(burst->started == 0);
	struct processes workers = own_processes("tlssep-worker");
	assert_int_equal(workers.count, LANES);
	for (int i = 0; i < LANES; i++)
		stop_process(workers.pid[i]);

	burst->may_begin = true;
	int started;
	do {
		started = burst->started;
		nap(MOMENT);
	} while (burst->started != started);
	for (int i = 0; i < LANES; i++)
		must(kill(workers.pid[i], SIGCONT));
	assert_true(started < count);
	assert_child_passes(child);
	must(munmap(burst, sizeof *burst));
}

static void several_lanes_take_a_burst_at_ordinary_limits(void **state)
{
	check_burst_on_stopped_lanes(*state, (struct rlimit){ 1024, 4096 });
}

static void several_lanes_take_a_burst_at_a_low_hard_limit(void **state)
{
	check_burst_on_stopped_lanes(*state, (struct rlimit){ 128, 128 });
}

/* Each child has six descriptors on their way until its worker has started. */
static void check_forking_server(tlssep_context_t *context, struct rlimit limit)
{
	pid_t children[256];
	int count = (int)limit.rlim_cur / 4;
	pid_t spawner = own_process("tlssep-spawner");

	stop_process(spawner);
	for (int i = 0; i < count; i++) {
		children[i] = fork_child();
		if (children[i] == 0) {
			become_ordinary(limit);
			assert_context_works(context);
			_exit(0);
		}
	}
	nap(2 * MOMENT);
	must(kill(spawner, SIGCONT));
	for (int i = 0; i < count; i++)
		assert_child_passes(children[i]);
}

static void a_forking_server_serves_all_at_a_low_hard_limit(void **state)
{
	check_forking_server(*state, (struct rlimit){ 64, 64 });
}

static void a_forking_server_serves_all_at_ordinary_limits(void **state)
{
	if (!long_run())
		skip();
	check_forking_server(*state, (struct rlimit){ 1024, 4096 });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(several_lanes_take_a_burst_at_ordinary_limits),
		TEST(several_lanes_take_a_burst_at_a_low_hard_limit),
		TEST(a_forking_server_serves_all_at_a_low_hard_limit),
		TEST(a_forking_server_serves_all_at_ordinary_limits),
	};

	return RUN_TESTS(tests);
}
