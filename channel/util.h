/* Small things that every file needs: release tied to scope, and the clock. */
#ifndef CHANNEL_UTIL_H
#define CHANNEL_UTIL_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate each argument once, which those of <sys/param.h> do not. */
#undef MIN
#undef MAX
#define MIN(a, b) PICK(a, <, b, __COUNTER__)
#define MAX(a, b) PICK(a, >, b, __COUNTER__)
#define PICK(a, order, b, unique) PICK_AS(a, order, b, unique)
#define PICK_AS(a, order, b, unique) \
	__extension__({ \
		__typeof__((a) + (b)) first##unique = (a), second##unique = (b); \
		first##unique order second##unique ? first##unique : second##unique; \
	})

/* musl lacks it. */
#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call) \
	__extension__({ \
		long result_; \
		do \
			result_ = (long)(call); \
		while (result_ == -1 && errno == EINTR); \
		result_; \
	})
#endif

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF(string, first) __attribute__((format(printf, string, first)))

/* After DEFINE_AUTO(X509, X509_free), an "AUTO(X509) cert" is freed when it leaves scope. */
#define DEFINE_AUTO(type, release) \
	static inline void release_##type(type **object) /* NOLINT: a type takes no brackets */ \
	{ \
		release(*object); \
	}
#define AUTO(type) __attribute__((cleanup(release_##type))) type * /* NOLINT: the same */
#define AUTO_FREE __attribute__((cleanup(free_pointer)))
#define AUTO_CLOSE __attribute__((cleanup(close_fd), unused))

/* Hands over what a pointer owns. */
#define TAKE(pointer) \
	__extension__({ \
		__typeof__(pointer) taken = (pointer); \
		(pointer) = NULL; \
		taken; \
	})

static inline void free_pointer(void *pointer)
{
	free(*(void **)pointer);
}

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline void close_fd(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(take_fd(fd));
	errno = saved;
}

/* Moves a new descriptor off 0, 1 and 2, where the program's own output could land in it. */
static inline int above_stdio(int fd)
{
	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	AUTO_CLOSE int low = fd;
	return fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

#define NEVER INT64_MAX

static inline int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline int64_t now_ms(void)
{
	return now_ns() / 1000000;
}

/* Rounds up, so that no limit runs out early. A negative timeout is no limit. */
static inline int64_t deadline_in(int64_t timeout)
{
	if (timeout < 0)
		return NEVER;
	if (timeout == 0)
		return now_ms();
	return now_ms() + timeout + 1;
}

/* The timeout to give poll(2). */
static inline int ms_until(int64_t deadline)
{
	if (deadline == NEVER)
		return -1;
	int64_t left = deadline - now_ms();
	return left < 0 ? 0 : (int)MIN(left, INT32_MAX);
}

#endif
