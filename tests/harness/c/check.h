/* cmocka, with the assertions, the clock and the child processes that the tests share. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#include "tlssep.h"

#ifndef COUNT
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#endif
#define KIB 1024
#define MIB (KIB * KIB)

/* A sanitizer has its own heap, which holds on to freed memory and must not run out. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

enum {
	PATIENCE = 20000, /* ms for what must happen: enough on a loaded machine */
	MOMENT = 50,      /* ms spent watching for what must not happen */
	WATCHDOG = 90     /* seconds after which SIGALRM ends a test that hangs */
};

/* The status is named without its prefix: assert_fails(call, INVALID, "words of the detail"). */
#define assert_ok(call) check_status(call, TLSSEP_STATUS_OK, "", #call, __FILE__, __LINE__)
#define assert_again(call) check_status(call, TLSSEP_STATUS_AGAIN, "", #call, __FILE__, __LINE__)
#define assert_fails(call, status, words) \
	check_status(call, TLSSEP_STATUS_##status, words, #call, __FILE__, __LINE__)

/* For a system call; gives its result. */
#define must(call) check_system((int)(call), #call, __FILE__, __LINE__)

/* Evaluates the condition until it holds. */
#define assert_soon(condition) \
	for (int64_t soon_ = now() + PATIENCE; !(condition);) \
	check_in_time(soon_, #condition, __FILE__, __LINE__)

void check_status(tlssep_status_t seen, tlssep_status_t expected, const char *words,
                  const char *call, const char *file, int line);
int check_system(int result, const char *call, const char *file, int line);
void check_in_time(int64_t deadline, const char *condition, const char *file, int line);

int64_t now(void);
void nap(int ms);

/* cmocka jumps back to its runner on a failure, which another thread or a child must not do. */
void abort_on_failure(void);

/* Like fork(). The child may assert, has a watchdog of its own, and ends with _exit(0). */
pid_t fork_child(void);
void assert_child_passes(pid_t child);

/* Both of these: gives true in the child, and false in the parent once the child has passed. */
bool in_child(void);

/* Whether the long forms of the tests were asked for. */
bool long_run(void);

#endif
