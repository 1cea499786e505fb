/* Contexts and connections across fork, chroot, setuid and daemonizing. */
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum { NOBODY = 65534 };

static void a_childs_calls_fail_and_the_parents_stream_is_intact(void **state)
{
	int file = scratch_file("file", 4);
	char buf[TLSSEP_MAX_NAME_SIZE];
	struct pair pair;
	tlssep_desc_t *desc = &pair.client;
	int size;

	pair_open(*state, &pair);
	write_text(&pair.server, "for the parent");
	assert_ok(tlssep_poll(desc, PATIENCE));
	if (in_child()) {
		assert_fails(write_byte(desc), FORKED, "process");
		assert_fails(read_nothing(desc), FORKED, "process");
		assert_fails(tlssep_peek(desc, buf, 1, &size), FORKED, "process");
		assert_fails(tlssep_handshake(desc), FORKED, "process");
		assert_fails(tlssep_sendfile(desc, file, 0, 4), FORKED, "process");
		assert_fails(tlssep_flush(desc), FORKED, "process");
		assert_fails(tlssep_shutdown(desc), FORKED, "process");
		assert_fails(tlssep_poll(desc, 0), FORKED, "process");
		assert_fails(tlssep_wait(desc, TLSSEP_WRITE, 0, NULL), FORKED, "process");
		assert_fails(tlssep_setnonblock(desc), FORKED, "process");
		assert_fails(tlssep_settimeout(desc, TLSSEP_READ, 1), FORKED, "process");
		assert_fails(tlssep_feed(desc, NULL, 0, &size, buf, 1, &size), FORKED, "process");
		assert_fails(tlssep_info(desc, TLSSEP_INFO_VERSION, buf, sizeof buf, NULL), FORKED,
		             "process");

		/* Having a lane of its own does not make the parent's connections the child's. */
		assert_context_works(*state);
		assert_fails(write_byte(desc), FORKED, "process");

		int notification = desc->notificationfd;
		assert_ok(tlssep_close(desc));
		assert_false(is_open(notification));
		assert_ok(tlssep_close(&pair.server));
		assert_ok(tlssep_terminate(*state));
		_exit(0);
	}
	assert_true(polls(desc->notificationfd, POLLIN, PATIENCE));
	expect_text(desc, "for the parent");
	pair_talk(&pair);
	pair_close(&pair);
	assert_context_works(*state);
	must(close(file));
}

static void exchange_own_bytes(tlssep_context_t *context, int offset)
{
	for (int round = 0; round < 10; round++) {
		struct pair pair;

		pair_open(context, &pair);
		assert_ok(tlssep_check_identity(context, NULL));
		assert_ok(tlssep_write(&pair.client, payload() + offset, 1000, NULL));
		expect_bytes(&pair.server, payload() + offset, 1000);
		pair_close(&pair);
	}
}

static void replies_never_cross_between_parent_and_children(void **state)
{
	pid_t children[4];

	/* The first two are forked before the parent's first connection, the others after. */
	for (int i = 0; i < 4; i++) {
		if (i == 2)
			exchange_own_bytes(*state, 0);
		children[i] = fork_child();
		if (children[i] == 0) {
			exchange_own_bytes(*state, i + 1);
			_exit(0);
		}
	}
	exchange_own_bytes(*state, 0);
	for (int i = 0; i < 4; i++)
		assert_child_passes(children[i]);
}

/* Forks a child that holds all that it inherited until the gate's writing end is closed. */
static pid_t fork_idler(const int gate[2])
{
	pid_t child = fork_child();

	if (child == 0) {
		must(close(gate[1]));
		assert_int_equal(read(gate[0], &(char){ 0 }, 1), 0);
		_exit(0);
	}
	return child;
}

static void an_idle_child_delays_neither_close_nor_terminate(void **state)
{
	tlssep_desc_t desc;
	struct peer peer;
	int gate[2];

	peer_open(*state, TLS1_3_VERSION, &desc, &peer);
	must(pipe(gate));
	pid_t child = fork_idler(gate);
	assert_ok(tlssep_close(&desc));
	peer_expect_close_notify(&peer);
	await_hangup(peer.fd);
	peer_close(&peer);
	assert_ok(tlssep_terminate(*state));
	assert_soon(own_processes("tlssep-worker").count == 0);
	must(close(gate[0]));
	must(close(gate[1]));
	assert_child_passes(child);
}

static void a_lane_ends_with_its_process_though_an_idle_child_lives(void **state)
{
	struct peer peer;
	int fds[2], gate[2];

	assert_context_works(*state);
	tcp_pair(fds);
	must(pipe(gate));
	pid_t child = fork_child();
	if (child == 0) {
		tlssep_desc_t desc;

		must(close(fds[1]));
		assert_ok(tlssep_connect(*state, fds[0], "localhost", NULL, &desc));
		assert_int_equal(own_processes("tlssep-worker").count, 2);
		fork_idler(gate);
		assert_ok(tlssep_write(&desc, payload(), 100, NULL));
		_exit(0);
	}
	must(close(fds[0]));
	peer_init(&peer, fds[1], true, TLS1_3_VERSION);
	assert_true(peer_handshake(&peer));
	assert_int_equal(peer_expect_cut(&peer), 100);
	peer_close(&peer);
	assert_soon(own_processes("tlssep-worker").count == 1);
	assert_child_passes(child);
	must(close(gate[0]));
	must(close(gate[1]));
}

static void a_child_goes_on_after_its_parent_terminates(void **state)
{
	int gate[2];

	assert_context_works(*state);
	must(pipe(gate));
	pid_t child = fork_child();
	if (child == 0) {
		must(read(gate[0], &(char){ 0 }, 1));
		assert_context_works(*state);
		_exit(0);
	}
	assert_ok(tlssep_terminate(*state));
	assert_soon(own_processes("tlssep-worker").count == 0);
	must(write(gate[1], "", 1));
	assert_child_passes(child);
	must(close(gate[0]));
	must(close(gate[1]));
}

static void run_daemon(int verdict)
{
	struct path root = scratch("empty");
	tlssep_context_t context;

	assert_ok(tlssep_init(&context));
	if (geteuid() == 0) {
		must(mkdir(root.text, 0755));
		must(chroot(root.text));
		must(chdir("/"));
		must(setgroups(0, NULL));
		must(setgid(NOBODY));
		must(setuid(NOBODY));
	}
	if (fork_child() != 0)
		_exit(0);
	must(setsid());
	if (fork_child() != 0)
		_exit(0);

	pid_t server = fork_child();
	assert_context_works(&context);
	assert_ok(tlssep_terminate(&context));
	if (server != 0) {
		assert_child_passes(server);
		must(write(verdict, "", 1));
	}
	_exit(0);
}

static void init_chroot_setuid_daemonize_fork_works(void **state)
{
	int verdict[2];

	assert_ok(tlssep_terminate(*state));
	must(pipe2(verdict, O_CLOEXEC));
	pid_t child = fork_child();
	if (child == 0)
		run_daemon(verdict[1]);
	must(close(verdict[1]));
	assert_child_passes(child);
	assert_int_equal(read(verdict[0], &(char){ 0 }, 1), 1);
	must(close(verdict[0]));
}

static void the_decorator_is_no_waitable_child(void **state)
{
	assert_context_works(*state);
	assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
	assert_int_equal(errno, ECHILD);
}

static void init_works_where_children_are_reaped_unseen(void **state)
{
	assert_ok(tlssep_terminate(*state));
	if (in_child()) {
		must(sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_IGN }, NULL));
		assert_ok(tlssep_init(*state));
		assert_context_works(*state);
		_exit(0);
	}
}

static void exec_inherits_no_descriptor_of_the_library(void **state)
{
	bool before[256];
	struct pair pair;

	assert_ok(tlssep_terminate(*state));
	for (int fd = 0; fd < (int)COUNT(before); fd++)
		before[fd] = is_open(fd);
	assert_ok(tlssep_init(*state));
	pair_open(*state, &pair);
	for (int fd = 0; fd < (int)COUNT(before); fd++)
		if (!before[fd] && is_open(fd))
			assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	pair_close(&pair);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_childs_calls_fail_and_the_parents_stream_is_intact),
		TEST(replies_never_cross_between_parent_and_children),
		TEST(an_idle_child_delays_neither_close_nor_terminate),
		TEST(a_lane_ends_with_its_process_though_an_idle_child_lives),
		TEST(a_child_goes_on_after_its_parent_terminates),
		TEST(init_chroot_setuid_daemonize_fork_works),
		TEST(the_decorator_is_no_waitable_child),
		TEST(init_works_where_children_are_reaped_unseen),
		TEST(exec_inherits_no_descriptor_of_the_library),
	};

	return RUN_TESTS(tests);
}
