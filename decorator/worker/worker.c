/* The worker's lane and its loop. */
#include "decorator/worker/worker.h"

#include "channel/file.h"
#include "channel/spin.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <malloc.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

/* Deadlines are found by a pass over all connections, so passes are at least this far apart. */
#define TIMER_GRAIN_MS 10
#define FLIGHT_NS 600000 /* for a near peer to do its part of a handshake */

/* In epoll's data, a connection is known by its index, plus EVENT_PLAIN for a relay's socket. */
enum {
	EVENT_PLAIN = TLSSEP_MAX_CONNECTIONS,
	EVENT_REQUEST = 2 * TLSSEP_MAX_CONNECTIONS,
	EVENT_DOORBELL,
	EVENT_CALLER_DIED,
	EVENT_RESOLVER,
};

struct lane lane;

static uint64_t ready[SLOT_WORDS], ready_words[SLOT_WORDS / 64];
static uint32_t held[64];
static size_t held_count;
static int64_t next_deadline = NEVER;
static uint32_t slots_used; /* none at or above this has been */

void die_lied_to(const char *how)
{
	ask_log(LOG_WARNING, "the application broke the protocol: %s", how);
	die(TLSSEP_STATUS_DIED, "the application broke the protocol: %s", how);
}

static bool watch(int fd, uint32_t events, uint32_t what)
{
	struct epoll_event event = { .events = events, .data.u32 = what };

	return epoll_ctl(lane.epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

bool lane_watch(const struct connection *connection, const struct wire *wire)
{
	return watch(wire->fd, EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
	             connection->index + (wire == &connection->wire ? 0 : EVENT_PLAIN));
}

bool lane_watch_resolver(int socket)
{
	return watch(socket, EPOLLIN | EPOLLOUT | EPOLLET, EVENT_RESOLVER);
}

void lane_schedule(const struct connection *connection)
{
	ready[connection->index / 64] |= BIT(connection->index);
	ready_words[connection->index / 64 / 64] |= BIT(connection->index / 64);
}

void lane_set_deadline(struct connection *connection, int64_t deadline)
{
	connection->deadline = deadline;
	next_deadline = MIN(next_deadline, deadline);
}

static void *map(size_t size, off_t offset)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, lane.memory, offset);

	return memory == MAP_FAILED ? NULL : memory;
}

struct slot *lane_map(uint32_t index)
{
	slots_used = MAX(slots_used, index + 1);
	if (!lane.slots[index])
		lane.slots[index] = map(sizeof(struct slot), slot_offset(index));
	return lane.slots[index];
}

void lane_free_slot(uint32_t index)
{
	lane.connections[index] = NULL;
	lane.refused[index] = false;
	lane.board->busy[index / 64] &= ~BIT(index);
}

/* The list is ours and private. Only the word that the kernel marks is shared. */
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

/* As eventfds and pidfds are. We only wait on them, and never read or write. */
static bool is_pathless(int fd)
{
	enum { PIDFS_MAGIC = 0x50494446 };
	struct statfs system;

	return fstatfs(fd, &system) == 0 &&
	       (system.f_type == ANON_INODE_FS_MAGIC || system.f_type == PIDFS_MAGIC);
}

/* The library sends the set-up before it asks for a worker, so we need not wait for it. */
static void set_up_or_die(void)
{
	uint32_t buffer;
	struct message untrusted = MESSAGE(&buffer, sizeof buffer);
	struct fds fds;

	if (!message_receive(CONTEXT_FD, &untrusted, &fds, MSG_DONTWAIT))
		die_lied_to("a lane with no set-up");
	lane.capacity = get_u32(&untrusted);
	if (!message_done(&untrusted) || fds.dropped || fds.count < 2 || lane.capacity == 0 ||
	    lane.capacity > TLSSEP_MAX_CONNECTIONS)
		die_lied_to("a malformed set-up");
	lane.memory = fds.fd[0];
	if (!is_sealed_memory(lane.memory, slot_offset(lane.capacity)))
		die_lied_to("the memory is not sealed at its size");
	if (!is_pathless(fds.fd[1]) || (fds.count > 2 && !is_pathless(fds.fd[2])))
		die_lied_to("the doorbell or the pidfd is something else");

	lane.board = map(sizeof *lane.board, 0);
	lane.epoll = epoll_create1(0);
	if (!lane.board || lane.epoll < 0 || !watch(CONTEXT_FD, EPOLLIN, EVENT_REQUEST) ||
	    !watch(fds.fd[1], EPOLLIN | EPOLLET, EVENT_DOORBELL) ||
	    (fds.count > 2 && !watch(fds.fd[2], EPOLLIN | EPOLLONESHOT, EVENT_CALLER_DIED)))
		die_errno("cannot set up the worker");
	announce_life();
}

static unsigned pop_bit(uint64_t *bits)
{
	unsigned lowest = (unsigned)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return lowest;
}

static uint64_t take(_Atomic uint64_t *untrusted)
{
	return *untrusted ? atomic_exchange(untrusted, 0) : 0;
}

void lane_publish_held(void)
{
	for (size_t i = 0; i < held_count; i++)
		if (lane.connections[held[i]] && lane.connections[held[i]]->unpublished)
			connection_publish(lane.connections[held[i]]);
	held_count = 0;
}

void lane_publish_soon(struct connection *connection)
{
	connection->unpublished = true;
	held[held_count++] = connection->index;
	if (held_count == COUNT(held))
		lane_publish_held();
}

/* Gives one turn to each connection that we scheduled or the application rang for. */
static void serve_ready(void)
{
	for (unsigned group = 0; group < COUNT(ready_words); group++) {
		uint64_t words = ready_words[group] | take(&lane.board->called_words[group]);

		for (ready_words[group] = 0; words;) {
			unsigned word = group * 64 + pop_bit(&words);
			uint64_t bits = ready[word] | take(&lane.board->called[word]);

			for (ready[word] = 0; bits;) {
				struct connection *connection =
					lane.connections[word * 64 + pop_bit(&bits)];

				if (connection && connection->handshake)
					lane_publish_held();
				if (connection && connection_serve(connection))
					lane_schedule(connection);
			}
		}
	}
}

static bool has_work(void)
{
	uint64_t any = 0;

	for (unsigned group = 0; group < COUNT(ready_words); group++)
		any |= ready_words[group] | lane.board->called_words[group];
	return any;
}

static void expire_deadlines(void)
{
	int64_t now = next_deadline == NEVER ? 0 : now_ms();

	if (now < next_deadline)
		return;
	next_deadline = NEVER;
	for (uint32_t index = 0; index < slots_used; index++) {
		struct connection *connection = lane.connections[index];

		if (connection && connection->deadline <= now)
			connection_expire(connection);
		else if (connection)
			next_deadline = MIN(next_deadline, connection->deadline);
	}
	next_deadline = MAX(next_deadline, now + TIMER_GRAIN_MS);
}

/* What the application wrote is still sent, but with no close_notify unless it asked for one. */
static void begin_leaving(void)
{
	lane.leaving = true;
	epoll_ctl(lane.epoll, EPOLL_CTL_DEL, CONTEXT_FD, NULL);
	for (uint32_t index = 0; index < slots_used; index++) {
		struct connection *connection = lane.connections[index];

		if (connection && !connection->released && !connection->relay)
			connection_release(connection, NEVER);
	}
}

/* Lets tlssep_terminate() return once all is sent, and exits once all is drained. */
static void continue_leaving(void)
{
	static uint32_t sent_below, gone_below;

	while (sent_below < slots_used &&
	       (!lane.connections[sent_below] || lane.connections[sent_below]->finished ||
	        lane.connections[sent_below]->detached))
		sent_below++;
	if (sent_below == slots_used)
		shutdown(CONTEXT_FD, SHUT_RDWR);
	while (gone_below < slots_used && !lane.connections[gone_below])
		gone_below++;
	if (gone_below == slots_used)
		_exit(0);
}

static void dispatch(const struct epoll_event *event)
{
	uint32_t what = event->data.u32;

	if (what == EVENT_CALLER_DIED) {
		shutdown(CONTEXT_FD, SHUT_RD); /* Its last requests still come before the end. */
	} else if (what == EVENT_RESOLVER) {
		tlsa_serve_resolver();
	} else if (what == EVENT_REQUEST) {
		if (!serve_requests())
			begin_leaving();
	} else if (what < EVENT_REQUEST && lane.connections[what % EVENT_PLAIN]) {
		struct connection *connection = lane.connections[what % EVENT_PLAIN];

		if (what < EVENT_PLAIN)
			wire_note(&connection->wire, event->events);
		else if (connection->relay)
			wire_note(&connection->relay->plain, event->events);
		lane_schedule(connection);
	}
}

static struct epoll_event events[256];

static bool look(void *ret_count)
{
	*(int *)ret_count = epoll_wait(lane.epoll, events, COUNT(events), 0);
	return *(int *)ret_count != 0 || has_work();
}

/* Only where an answer is due. A stream moves faster in the batches that sleeping gathers. */
static bool look_briefly(int *ret_count)
{
	static struct spin flight = { .limit_ns = FLIGHT_NS }, answer = { .limit_ns = SPIN_NS };

	if (tlsa_pending())
		return false;
	if (lane.handshakes > 0)
		return spin_until(&flight, look, ret_count);
	return lane.conversing && spin_until(&answer, look, ret_count);
}

/* The application rings after calling if it sees asleep, so we must look after setting it. */
static int await_events(void)
{
	int count = 0;

	if (has_work() ? look(&count) : look_briefly(&count))
		return count;
	lane.board->asleep = true;
	count = epoll_wait(lane.epoll, events, COUNT(events),
	                   has_work() ? 0 : ms_until(next_deadline));
	lane.board->asleep = false;
	return count;
}

void worker_prepare(void)
{
	struct error error;

	mallopt(M_TRIM_THRESHOLD, 4 * BATCH_SIZE); /* or each connection's end shrinks the heap */
	mallopt(M_MMAP_THRESHOLD, 4 * BATCH_SIZE); /* or each backlog is mapped afresh */
	tzset();
	wire_prepare();
	if (!suites_prepare(&error))
		die(error.status, "%s", error.text);
}

void worker_run(void)
{
	set_up_or_die();
	for (;;) {
		int count = await_events();

		if (count < 0 && errno != EINTR)
			die_errno("the worker cannot wait for events");
		for (int i = 0; i < count; i++)
			dispatch(&events[i]);
		serve_ready();
		lane_publish_held();
		expire_deadlines();
		if (lane.leaving)
			continue_leaving();
	}
}
