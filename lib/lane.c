/* Lanes: the socket, the shared memory and the doorbell that lead to one worker. */
#include "lib/internal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define SPAWNER_QUEUE_BYTES 8192 /* about twenty requests */

/* The memory is a sparse file, and sizing a file beyond RLIMIT_FSIZE would raise SIGXFSZ. */
static uint32_t capacity_allowed(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_FSIZE, &limit) < 0 || limit.rlim_cur < MAPPING_UNIT)
		return 0;
	return (uint32_t)MIN((limit.rlim_cur - MAPPING_UNIT) / sizeof(struct slot),
	                     TLSSEP_MAX_CONNECTIONS);
}

static void *map(const struct lane *lane, size_t size, off_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, lane->memory, offset);

	if (memory == MAP_FAILED) {
		error_set_errno(&last_error, "cannot map memory for the connection");
		return NULL;
	}
	(void)madvise(memory, size, MADV_DONTFORK);
	/* A core dump would fill in every untouched page of the rings. */
	(void)madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

static void lane_free(struct lane *lane)
{
	/* A child has no copy of the mappings, and may have put something else in their place. */
	if (lane->board && process_is(lane->process)) {
		munmap(lane->board, sizeof *lane->board);
		for (uint32_t i = 0; i < lane->capacity && lane->slots[i]; i++)
			munmap(lane->slots[i], sizeof(struct slot));
	}
	close_fd(&lane->socket);
	close_fd(&lane->memory);
	close_fd(&lane->doorbell);
	free(lane);
}

static bool make_memory(struct lane *lane)
{
	lane->memory = above_stdio(memfd_create("tlssep", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (lane->memory < 0 || ftruncate(lane->memory, slot_offset(lane->capacity)) < 0 ||
	    fcntl(lane->memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return fail_errno(&last_error, "cannot make shared memory");
	lane->doorbell = above_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (lane->doorbell < 0)
		return fail_errno(&last_error, "cannot make an eventfd");
	lane->board = map(lane, sizeof *lane->board, 0);
	return lane->board != NULL;
}

static bool fail_to_ask(const char *what)
{
	if (errno == EPIPE || errno == ECONNRESET)
		return fail(&last_error, TLSSEP_STATUS_LOST, "the decorator is gone");
	if (errno == EAGAIN)
		return fail(&last_error, TLSSEP_STATUS_TIMEOUT,
		            "%s: the decorator takes no requests", what);
	return fail_errno(&last_error, what);
}

/*
 * Does not wait for the worker: requests queue up on the socket until it is there.
 *
 * Descriptors on their way count against a limit for the whole user. So we keep the spawner's queue
 * short, and send none on the lane until it is in that queue. However many forked children wait
 * their turn, they then hold up nobody.
 */
static bool request_worker(struct lane *lane, int context_socket, int64_t deadline)
{
	AUTO_CLOSE int theirs = -1;
	uint32_t word;

	if (!socket_pair(SOCK_SEQPACKET, &lane->socket, &theirs))
		return false;
	/* The pidfd ends the lane with this process, even if a child has inherited the socket. */
	AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
	if (pidfd < 0 && errno != ENOSYS && errno != EPERM)
		return fail_errno(&last_error, "cannot make a pidfd");

	struct message request = MESSAGE(&word, sizeof word);
	put_u32(&request, PROTOCOL_VERSION);
	setsockopt(context_socket, SOL_SOCKET, SO_SNDBUF, &(int){ SPAWNER_QUEUE_BYTES },
	           sizeof(int));
	if (!message_send_by(context_socket, &request, &theirs, 1, deadline))
		return fail_to_ask("cannot ask the decorator for a worker");

	/* If the spawner has refused us already, the first request finds its reason. */
	int fds[] = { lane->memory, lane->doorbell, pidfd };
	struct message setup = MESSAGE(&word, sizeof word);
	put_u32(&setup, lane->capacity);
	if (!message_send_by(lane->socket, &setup, fds, pidfd < 0 ? 2 : 3, deadline) &&
	    errno != EPIPE && errno != ECONNRESET)
		return fail_to_ask("cannot set up a lane");
	return true;
}

/* Needs the process lock. */
struct lane *lane_new(int context_socket, int64_t deadline)
{
	uint32_t capacity = capacity_allowed();

	if (capacity == 0) {
		error_set(&last_error, TLSSEP_STATUS_LIMIT,
		          "RLIMIT_FSIZE is below the %lld bytes that one connection needs",
		          (long long)slot_offset(1));
		return NULL;
	}
	struct lane *lane = calloc(1, sizeof *lane + capacity * sizeof(struct slot *));
	if (!lane) {
		error_set_errno(&last_error, "cannot make a lane");
		return NULL;
	}
	lane->process = process_claim();
	lane->references = 1;
	lane->socket = -1;
	lane->memory = -1;
	lane->doorbell = -1;
	lane->capacity = capacity;
	pthread_mutex_init(&lane->call_lock, NULL);
	if (make_memory(lane) && request_worker(lane, context_socket, deadline))
		return lane;
	lane_free(lane);
	return NULL;
}

void lane_retain(struct lane *lane)
{
	process_lock();
	lane->references++;
	process_unlock();
}

void lane_release(struct lane *lane)
{
	if (!lane)
		return;
	process_lock();
	bool last = --lane->references == 0;
	process_unlock();
	if (last)
		lane_free(lane);
}

bool lane_has_refused(const struct lane *lane, uint32_t index)
{
	return lane->board->refused[index / 64] & BIT(index);
}

tlssep_status_t lane_report_death(struct lane *lane)
{
	uint8_t buffer[REPLY_MAX];
	struct message last_words = MESSAGE(buffer, sizeof buffer);

	lane->gone = true;
	if (message_receive(lane->socket, &last_words, NULL, MSG_PEEK | MSG_DONTWAIT) &&
	    !get_success(&last_words, &last_error))
		return last_error.status;
	return report(TLSSEP_STATUS_DIED, "the decorator's worker died");
}

/* The lowest free slot is the one most likely to be mapped and in the cache. */
static uint32_t find_slot(const struct lane *lane)
{
	for (uint32_t word = 0; word < SLOT_WORDS; word++) {
		uint64_t vacant = ~(lane->owned[word] | lane->board->busy[word]);

		if (vacant)
			return word * 64 + (uint32_t)__builtin_ctzll(vacant);
	}
	return TLSSEP_MAX_CONNECTIONS;
}

static bool claim_slot(struct lane *lane, uint32_t index)
{
	if (index >= lane->capacity)
		return fail(&last_error, TLSSEP_STATUS_LIMIT,
		            "the lane is at its limit of %u connections%s", lane->capacity,
		            lane->capacity < TLSSEP_MAX_CONNECTIONS ? ", set by RLIMIT_FSIZE" : "");
	if (!lane->slots[index])
		lane->slots[index] = map(lane, sizeof(struct slot), slot_offset(index));
	if (!lane->slots[index])
		return false;
	lane->owned[index / 64] |= BIT(index);
	lane->board->busy[index / 64] |= BIT(index);
	lane->board->refused[index / 64] &= ~BIT(index);
	lane->board->out_of_memory[index / 64] &= ~BIT(index);
	return true;
}

bool lane_take_slot(struct lane *lane, uint32_t *ret_index)
{
	process_lock();
	*ret_index = find_slot(lane);
	bool claimed = claim_slot(lane, *ret_index);
	process_unlock();
	return claimed;
}

void lane_return_slot(struct lane *lane, uint32_t index)
{
	process_lock();
	lane->owned[index / 64] &= ~BIT(index);
	process_unlock();
}

/* The worker sets asleep and then looks at called_words, so one of us sees the other. */
void lane_ring(struct lane *lane, uint32_t index)
{
	struct board *board = lane->board;

	board->called[index / 64] |= BIT(index);
	board->called_words[index / 64 / 64] |= BIT(index / 64);
	if (board->asleep && atomic_exchange(&board->asleep, 0))
		(void)eventfd_write(lane->doorbell, 1);
}
