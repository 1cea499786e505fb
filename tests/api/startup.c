/* tlssep_init() in awkward surroundings. What changes the process for good runs in a child. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static void assert_init_fails(const char *variable, const char *value, tlssep_status_t status,
                              const char *words)
{
	if (in_child()) {
		int descriptors = count_descriptors(getpid());
		tlssep_context_t context;

		memset(&context, 0xff, sizeof context);
		must(setenv(variable, value, 1));
		check_status(tlssep_init(&context), status, words, variable, __FILE__, __LINE__);
		assert_fails(tlssep_mode(&context, NULL), INVALID, "not initialised");
		assert_ok(tlssep_terminate(&context));
		assert_int_equal(count_descriptors(getpid()), descriptors);
		assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
		_exit(0);
	}
}

static void a_missing_configuration_or_decorator_fails_init(void **state)
{
	struct path missing = scratch("missing");

	assert_ok(tlssep_terminate(*state));
	assert_init_fails("TLSSEP_CONFIG", missing.text, TLSSEP_STATUS_CONFIG, missing.text);
	assert_init_fails("TLSSEP_DECORATOR", missing.text, TLSSEP_STATUS_LOST, missing.text);
	assert_init_fails("TLSSEP_DECORATOR", "/bin/true", TLSSEP_STATUS_LOST, "without a word");
}

static void a_missing_service_fails_init(void **state)
{
	struct path missing = scratch("missing");
	char overlong[200] = "";

	assert_ok(tlssep_terminate(*state));
	assert_init_fails("TLSSEP_SOCKET", missing.text, TLSSEP_STATUS_INVALID, "both set");
	must(unsetenv("TLSSEP_CONFIG"));
	assert_init_fails("TLSSEP_SOCKET", missing.text, TLSSEP_STATUS_LOST, missing.text);
	memset(overlong, 'x', sizeof overlong - 1);
	assert_init_fails("TLSSEP_SOCKET", overlong, TLSSEP_STATUS_INVALID, "socket's path");
}

static void a_missing_profile_fails_init(void **state)
{
	tlssep_context_options_t present = { .profile = "present" };
	tlssep_context_options_t absent = { .profile = "absent" };
	char overlong[TLSSEP_MAX_NAME_SIZE + 1] = "";

	assert_ok(tlssep_terminate(*state));
	configure("programs = ({ profile = \"present\"; min_version = \"1.3\"; });");
	assert_init_fails("TLSSEP_PROFILE", "absent", TLSSEP_STATUS_CONFIG, "absent");
	memset(overlong, 'x', sizeof overlong - 1);
	assert_init_fails("TLSSEP_PROFILE", overlong, TLSSEP_STATUS_INVALID, "too long");

	/* The program's choice comes first. */
	must(setenv("TLSSEP_PROFILE", "present", 1));
	assert_fails(tlssep_init_with(*state, &absent), CONFIG, "absent");
	must(setenv("TLSSEP_PROFILE", "absent", 1));
	assert_ok(tlssep_init_with(*state, &present));
	assert_context_works(*state);
}

static void the_program_is_an_absolute_path(void **state)
{
	char overlong[PATH_MAX + 1] = "";
	const char *const programs[] = { "", "bin/program", memset(overlong, '/', PATH_MAX) };

	assert_ok(tlssep_terminate(*state));
	for (size_t i = 0; i < COUNT(programs); i++) {
		tlssep_context_options_t options = { .program = programs[i] };

		assert_fails(tlssep_init_with(*state, &options), INVALID, "no absolute path");
	}
}

static void the_mode_is_same_user(void **state)
{
	tlssep_mode_t mode;

	assert_ok(tlssep_mode(*state, &mode));
	assert_int_equal(mode, TLSSEP_MODE_SAME_USER);
}

static void closed_standard_descriptors_stay_closed(void **state)
{
	assert_ok(tlssep_terminate(*state));
	for (int closed = 1; closed < 8; closed++) {
		if (in_child()) {
			struct pair pair;
			int fds[2];

			tcp_pair(fds);
			for (int fd = 0; fd < 3; fd++)
				if (closed & 1 << fd)
					close(fd);
			assert_ok(tlssep_init(*state));
			pair_open_on(*state, fds, &pair);
			for (int fd = 0; fd < 3; fd++)
				assert_false(closed & 1 << fd && is_open(fd));
			pair_talk(&pair);
			pair_close(&pair);
			_exit(0);
		}
	}
}

static void descriptor_zero_can_be_the_socket(void **state)
{
	if (in_child()) {
		struct pair pair;
		int fds[2];

		tcp_pair(fds);
		must(dup2(fds[1], STDIN_FILENO));
		must(close(fds[1]));
		pair_open_on(*state, (int[]){ fds[0], STDIN_FILENO }, &pair);
		assert_false(is_open(STDIN_FILENO));
		pair_talk(&pair);
		pair_close(&pair);
		_exit(0);
	}
}

static void the_decorator_keeps_none_of_the_programs_descriptors(void **state)
{
	int fds[2];

	assert_ok(tlssep_terminate(*state));
	must(pipe(fds));
	int output = must(dup(STDOUT_FILENO));
	must(dup2(fds[1], STDOUT_FILENO));
	tlssep_status_t status = tlssep_init(*state);
	must(dup2(output, STDOUT_FILENO));
	must(close(output));
	must(close(fds[1]));
	assert_ok(status);
	assert_context_works(*state);
	assert_true(polls(fds[0], POLLIN, PATIENCE));
	assert_int_equal(read(fds[0], &(char){ 0 }, 1), 0);
	must(close(fds[0]));
}

static void blocked_signals_do_no_harm(void **state)
{
	sigset_t all, usual;

	assert_ok(tlssep_terminate(*state));
	sigfillset(&all);
	sigdelset(&all, SIGALRM);
	must(sigprocmask(SIG_SETMASK, &all, &usual));
	tlssep_status_t status = tlssep_init(*state);
	must(sigprocmask(SIG_SETMASK, &usual, NULL));
	assert_ok(status);
	assert_context_works(*state);
}

static void a_reserved_option_is_refused(void **state)
{
	tlssep_context_options_t options;

	assert_ok(tlssep_terminate(*state));
	for (size_t i = 0; i < COUNT(options.reserved); i++) {
		options = (tlssep_context_options_t){ 0 };
		options.reserved[i] = &options;
		assert_fails(tlssep_init_with(*state, &options), INVALID, "reserved");
	}
}

static void assert_init_times_out(const char *words)
{
	tlssep_context_options_t options = { .timeout = MOMENT };
	tlssep_context_t context;
	int64_t began = now();

	assert_fails(tlssep_init_with(&context, &options), TIMEOUT, words);
	assert_in_range(now() - began, MOMENT, PATIENCE);
}

/* The first caller waits in the backlog for an answer, and the second for room there. */
static void a_stopped_service_times_out(void **state)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int listener = must(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));

	(void)state;
	must(snprintf(address.sun_path, sizeof address.sun_path, "%.100s", scratch("socket").text));
	must(bind(listener, (struct sockaddr *)&address, sizeof address));
	must(listen(listener, 0));
	must(unsetenv("TLSSEP_CONFIG"));
	must(setenv("TLSSEP_SOCKET", address.sun_path, 1));
	assert_init_times_out("did not answer");
	assert_init_times_out("did not accept");
	must(close(listener));
}

static void a_stopped_decorator_times_out(void **state)
{
	struct path script = scratch("stopping");
	int fd = must(creat(script.text, 0700));

	(void)state;
	must(dprintf(fd, "#!/bin/sh\nkill -STOP $$\n"));
	must(close(fd));
	if (in_child()) {
		must(setenv("TLSSEP_DECORATOR", script.text, 1));
		assert_init_times_out("did not answer");
		assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
		_exit(0);
	}
}

static bool has_children(void)
{
	return waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* On a busy machine a decorator may outlast its context's end, and a later call reaps it. */
static bool a_later_call_leaves_no_children(void)
{
	tlssep_context_t context;

	if (!has_children())
		return true;
	assert_ok(tlssep_init(&context));
	assert_ok(tlssep_terminate(&context));
	return !has_children();
}

static void a_subreaper_is_left_no_zombie(void **state)
{
	assert_ok(tlssep_terminate(*state));
	if (in_child()) {
		must(prctl(PR_SET_CHILD_SUBREAPER, 1));
		assert_ok(tlssep_init(*state));
		assert_context_works(*state);
		assert_true(has_children());
		assert_ok(tlssep_terminate(*state));
		assert_soon(a_later_call_leaves_no_children());

		tlssep_context_options_t absent = { .profile = "absent" };
		assert_fails(tlssep_init_with(*state, &absent), CONFIG, "absent");
		assert_soon(a_later_call_leaves_no_children());

		/* The orphans of a spawner that was killed come to us too. */
		assert_ok(tlssep_init(*state));
		assert_context_works(*state);
		kill_process(own_process("tlssep-spawner"));
		assert_ok(tlssep_terminate(*state));
		assert_soon(a_later_call_leaves_no_children());
		_exit(0);
	}
}

static void a_subreaper_keeps_its_own_children_and_waits_for_no_lingerer(void **state)
{
	assert_ok(tlssep_terminate(*state));
	if (in_child()) {
		int release[2];

		must(prctl(PR_SET_CHILD_SUBREAPER, 1));
		assert_ok(tlssep_init(*state));
		must(pipe2(release, O_CLOEXEC));

		/* The child's copy of the context keeps the decorator alive. */
		pid_t child = fork_child();
		if (child == 0)
			_exit(must(read(release[0], &(char){ 0 }, 1)) != 1);
		assert_ok(tlssep_terminate(*state));
		assert_int_equal(own_processes("tlssep-spawner").count, 1);

		must(write(release[1], "", 1));
		must(waitid(P_PID, (id_t)child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT));
		assert_false(a_later_call_leaves_no_children());
		assert_child_passes(child);
		assert_soon(a_later_call_leaves_no_children());
		_exit(0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_missing_configuration_or_decorator_fails_init),
		TEST(a_missing_service_fails_init),
		TEST(a_missing_profile_fails_init),
		TEST(the_program_is_an_absolute_path),
		TEST(the_mode_is_same_user),
		TEST(closed_standard_descriptors_stay_closed),
		TEST(descriptor_zero_can_be_the_socket),
		TEST(the_decorator_keeps_none_of_the_programs_descriptors),
		TEST(blocked_signals_do_no_harm),
		TEST(a_reserved_option_is_refused),
		TEST(a_stopped_service_times_out),
		TEST(a_stopped_decorator_times_out),
		TEST(a_subreaper_is_left_no_zombie),
		TEST(a_subreaper_keeps_its_own_children_and_waits_for_no_lingerer),
	};

	return RUN_TESTS(tests);
}
