/* Living in someone else's process: its forks, its descriptor table and its signals. */
#include "lib/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* The kernel zeroes this page in a child, however it was forked. Zeros are a free mutex. */
struct page {
	pthread_mutex_t lock;
	_Atomic uint64_t number;
};

static struct page *_Atomic self;
static uint64_t last_number; /* inherited, so a child counts on from its ancestors */

bool process_setup(void)
{
	struct page *none = NULL;

	if (self)
		return true;
	struct page *page = mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE,
	                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (page == MAP_FAILED)
		return fail_errno(&last_error, "cannot map a page");
	if (madvise(page, sizeof *page, MADV_WIPEONFORK) < 0) {
		error_set_errno(&last_error, "cannot use MADV_WIPEONFORK, which needs Linux 4.14");
		munmap(page, sizeof *page);
		return false;
	}
	/* Another thread may have been quicker. */
	if (!atomic_compare_exchange_strong(&self, &none, page))
		munmap(page, sizeof *page);
	return true;
}

void process_lock(void)
{
	pthread_mutex_lock(&self->lock);
}

void process_unlock(void)
{
	pthread_mutex_unlock(&self->lock);
}

uint64_t process_claim(void)
{
	if (self->number == 0)
		self->number = ++last_number;
	return self->number;
}

bool process_is(uint64_t process)
{
	return atomic_load_explicit(&self->number, memory_order_relaxed) == process;
}

bool socket_pair(int type, int *ret_ours, int *ret_theirs)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(&last_error, "cannot make a socket pair");
	AUTO_CLOSE int ours = above_stdio(pair[0]);
	AUTO_CLOSE int theirs = above_stdio(pair[1]);
	if (ours < 0 || theirs < 0)
		return fail_errno(&last_error, "cannot make a socket pair");
	*ret_ours = take_fd(&ours);
	*ret_theirs = take_fd(&theirs);
	return true;
}

int poll_until(int fd, short events, int64_t deadline)
{
	struct pollfd watch = { .fd = fd, .events = events };

	if (TEMP_FAILURE_RETRY(poll(&watch, 1, ms_until(deadline))) < 0)
		return -1;
	return watch.revents;
}

bool lock_until(pthread_mutex_t *mutex, int64_t deadline)
{
	struct timespec limit;

	if (pthread_mutex_trylock(mutex) == 0)
		return true;
	clock_gettime(CLOCK_REALTIME, &limit);
	limit.tv_sec += ms_until(deadline) / 1000 + 1;
	return pthread_mutex_timedlock(mutex, &limit) == 0;
}
