#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static bool is_printable(const char *text)
{
	while (*text >= ' ' && *text <= '~')
		text++;
	return *text == '\0';
}

void check_status(tlssep_status_t seen, tlssep_status_t expected, const char *words,
                  const char *call, const char *file, int line)
{
	const char *detail = tlssep_detail();

	if (seen == expected && strstr(detail, words) && is_printable(detail))
		return;
	print_error("%s\n  expected: %s (%s)\n  seen: %s (%s)\n", call, tlssep_strerror(expected),
	            words, tlssep_strerror(seen), detail);
	_fail(file, line);
}

int check_system(int result, const char *call, const char *file, int line)
{
	if (result >= 0)
		return result;
	print_error("%s: %s\n", call, strerror(errno));
	_fail(file, line);
	abort();
}

void check_in_time(int64_t deadline, const char *condition, const char *file, int line)
{
	if (now() > deadline) {
		print_error("never came true: %s\n", condition);
		_fail(file, line);
	}
	nap(1);
}

int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

void nap(int ms)
{
	struct timespec left = { .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L };

	while (nanosleep(&left, &left) < 0 && errno == EINTR)
		continue;
}

void abort_on_failure(void)
{
	/* Only the first call, which precedes any thread, changes the environment. */
	must(setenv("CMOCKA_TEST_ABORT", "1", 0));
}

pid_t fork_child(void)
{
	must(fflush(NULL));
	pid_t child = must(fork());
	if (child == 0) {
		abort_on_failure();
		alarm(WATCHDOG);
	}
	return child;
}

void assert_child_passes(pid_t child)
{
	int status;

	must(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	assert_int_equal(status, 0);
}

bool in_child(void)
{
	pid_t child = fork_child();

	if (child != 0)
		assert_child_passes(child);
	return child == 0;
}

bool long_run(void)
{
	const char *value = getenv("TLSSEP_TEST_LONG");

	return value && strcmp(value, "1") == 0;
}
