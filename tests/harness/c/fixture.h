/*
 * What a test runs in: a scratch directory with the identities of `tlssep dev`, and for each test
 * a configuration and a context of its own. $TLSSEP_CLI names the command.
 * $TLSSEP_TEST_DECORATOR replaces the build's decorator, whose sandbox has no room for TSan.
 */
#ifndef SUPPORT_FIXTURE_H
#define SUPPORT_FIXTURE_H

#include <limits.h>

#include "check.h"

/* The test's *state is a context, which it may terminate. It fails if it leaks a descriptor. */
#define TEST(function) cmocka_unit_test_setup_teardown(function, fixture_setup, fixture_teardown)

/* The body of main(). $TLSSEP_TEST_ONLY, a pattern with * and ?, picks tests by name. */
#define RUN_TESTS(tests) (fixture_begin(), cmocka_run_group_tests_name(__FILE__, tests, NULL, NULL))

struct path {
	char text[PATH_MAX];
};

/* The path of a file in the scratch directory. */
struct path scratch(const char *name);

/* A new nameless file that holds these bytes, open for reading and writing at position 0. */
int scratch_file(const void *bytes, int size);

/* Points $TLSSEP_CONFIG at a new configuration: the usual one, and then the given text. */
void configure(const char *text);

void fixture_begin(void);
int fixture_setup(void **state);
int fixture_teardown(void **state);

#endif
