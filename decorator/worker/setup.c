#include "decorator/worker/setup.h"

#include "channel/file.h"
#include "decorator/worker/base/events.h"
#include "decorator/worker/stream/lane.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

/* Has the kernel mark the board when we die. Only that word is shared, and not the list. */
static void announce_life(void)
{
	static struct robust_list entry;
	static struct robust_list_head head;

	head.list.next = &entry;
	entry.next = &head.list;
	head.futex_offset = (long)((uintptr_t)&lane.board->life - (uintptr_t)&entry);
	lane.board->life = (uint32_t)gettid();
	if (syscall(SYS_set_robust_list, &head, sizeof head) < 0)
		die_errno("cannot set the robust futex list");
}

/* Memory that could shrink, or that is made of huge pages, could make us fault. */
static bool is_sealed_memory(int fd, off_t size)
{
	int seals = fcntl(fd, F_GET_SEALS), needed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
	struct statfs system;
	struct stat file;

	return seals >= 0 && (seals & needed) == needed && stat_descriptor(fd, &file) &&
	       file.st_size == size && fstatfs(fd, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

/* Eventfds and pidfds have no path. We only wait on them, and never read or write. */
static bool is_pathless(int fd)
{
	enum { PIDFS_MAGIC = 0x50494446 };
	struct statfs system;

	return fstatfs(fd, &system) == 0 &&
	       (system.f_type == ANON_INODE_FS_MAGIC || system.f_type == PIDFS_MAGIC);
}

/* Waking up is all that is needed: the board says which connections the application rang for. */
static void only_wake(void *unused, uint32_t events)
{
	(void)unused, (void)events;
}

/* A forked child may keep the lane's socket open. The last requests still come before the end. */
static void on_application_death(void *unused, uint32_t events)
{
	(void)unused, (void)events;
	shutdown(CONTEXT_FD, SHUT_RD);
}

static struct watch waking = { .ready = only_wake };
static struct watch dying = { .ready = on_application_death };

static void receive_or_die(struct message *untrusted, struct fds *ret)
{
	while (!message_receive(CONTEXT_FD, untrusted, ret, MSG_DONTWAIT)) {
		/* The library sends it straight after it has asked for us, unless that fails. */
		if (errno != EAGAIN)
			die(TLSSEP_STATUS_DIED, "the lane was never set up");
		if (!events_watch(CONTEXT_FD, EPOLLIN, &waking))
			die_errno("cannot set up the worker");
		events_collect(-1);
		events_dispatch();
		events_forget(CONTEXT_FD);
	}
}

void set_up_lane_or_die(void)
{
	enum { MEMORY, DOORBELL, PIDFD };
	uint32_t buffer;
	struct message untrusted = MESSAGE(&buffer, sizeof buffer);
	struct fds fds = { .count = 0 };

	receive_or_die(&untrusted, &fds);
	lane.capacity = get_u32(&untrusted);
	bool has_pidfd = fds.count > PIDFD;
	if (!message_done(&untrusted) || fds.dropped || fds.count <= DOORBELL ||
	    lane.capacity == 0 || lane.capacity > TLSSEP_MAX_CONNECTIONS)
		die_lied_to("a malformed set-up");
	lane.memory = fds.fd[MEMORY];
	if (!is_sealed_memory(lane.memory, slot_offset(lane.capacity)))
		die_lied_to("the memory is not sealed at its size");
	if (!is_pathless(fds.fd[DOORBELL]) || (has_pidfd && !is_pathless(fds.fd[PIDFD])))
		die_lied_to("the doorbell or the pidfd is something else");

	lane.board = lane_map(sizeof *lane.board, 0);
	if (!lane.board || !events_watch(fds.fd[DOORBELL], EPOLLIN | EPOLLET, &waking) ||
	    (has_pidfd && !events_watch(fds.fd[PIDFD], EPOLLIN | EPOLLONESHOT, &dying)))
		die_errno("cannot set up the worker");
	announce_life();
}
