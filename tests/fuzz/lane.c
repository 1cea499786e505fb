/*
 * The making of a lane: the request to the spawner, and then the set-up to the worker. Each is a
 * part with the packet, and a part with a byte for each descriptor.
 */
#include "fuzz.h"

#include "decorator/boot/spawner.c" /* NOLINT(bugprone-suspicious-include) */
#include "decorator/worker/base/events.h"
#include "decorator/worker/setup.h"
#include "decorator/worker/stream/lane.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define SLOTS 2

enum descriptor { SEALED, UNSEALED, GROWING, EVENTFD, PIDFD, PACKETS, STREAM, PIPE, DESCRIPTORS };

pid_t __wrap_fork_named(const char *name);

static int application;
static bool forked;

pid_t __wrap_fork_named(const char *name)
{
	(void)name;
	forked = true;
	return INT_MAX;
}

void fuzz_prepare(void)
{
	keeper_prepare();
	application = new_context_socket();
}

static int new_memory(int seals)
{
	int fd = memfd_create("lane", MFD_ALLOW_SEALING);

	require(ftruncate(fd, slot_offset(SLOTS)) == 0 && fcntl(fd, F_ADD_SEALS, seals) == 0);
	return fd;
}

static int new_descriptor(enum descriptor kind)
{
	int pair[2];

	if (kind == SEALED || kind == GROWING)
		return new_memory(F_SEAL_SHRINK | F_SEAL_SEAL | (kind == SEALED ? F_SEAL_GROW : 0));
	if (kind == UNSEALED)
		return new_memory(0);
	if (kind == EVENTFD)
		return eventfd(0, 0);
	if (kind == PIDFD)
		return (int)syscall(SYS_pidfd_open, getpid(), 0);
	if (kind == PIPE)
		require(pipe(pair) == 0);
	else
		require(!socketpair(AF_UNIX, kind == STREAM ? SOCK_STREAM : SOCK_SEQPACKET, 0,
		                    pair));
	close(pair[1]);
	return pair[0];
}

/* Returns the kinds of the descriptors. */
static struct message send_packet(struct message *input)
{
	struct message packet = next_part(input), kinds = next_part(input);
	AUTO_FDS fds = { .count = 0 };

	for (; fds.count < MIN(kinds.size, MESSAGE_MAX_FDS); fds.count++)
		fds.fd[fds.count] = new_descriptor(kinds.data[fds.count] % DESCRIPTORS);
	packet.at = packet.size;
	require(message_send(application, &packet, fds.fd, fds.count));
	return kinds;
}

/* The spawner lives long, so it may keep no descriptor of any request. */
static bool request_lane(struct message *input)
{
	uint64_t before = open_descriptors();
	struct message kinds = send_packet(input);

	processes = 2;
	forked = false;
	serve_caller();
	close_fd(&resolver_end);
	require(open_descriptors() == before);
	require(!forked || (kinds.size == 1 && kinds.data[0] % DESCRIPTORS == PACKETS));
	return forked;
}

/* Memory that the worker has accepted cannot be taken from under it. */
static void touch_last_slot(void)
{
	require(ftruncate(lane.memory, 0) < 0);
	struct slot *slot = lane_map_slot(lane.capacity - 1);
	require(slot);
	slot->fed[FED_MAX - 1] = 1;
	munmap(TAKE(lane.slots[lane.capacity - 1]), sizeof *slot);
}

bool fuzz_one(struct message input)
{
	uint64_t before = open_descriptors();

	if (!request_lane(&input))
		return false;
	send_packet(&input);
	require(events_start());
	bool accepted = survives(set_up_lane_or_die);
	if (accepted)
		touch_last_slot();
	if (lane.board)
		munmap(TAKE(lane.board), sizeof *lane.board);
	keeper_answer();
	close_descriptors_but(before);
	return accepted;
}
