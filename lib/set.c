/*
 * Sets: one descriptor for many connections. A worker marks a connection on its board and, only if
 * the set sleeps, sends a byte on a socket that it has for that set. The set's descriptor is an
 * epoll instance over those sockets, so it also tells when a worker has died.
 */
#include "lib/internal.h"

#include "channel/spin.h"

#include <sys/epoll.h>
#include <sys/socket.h>

/*
 * Each byte makes an edge, so the bytes need only be taken before the socket fills up. A worker
 * sends at most one for each sleep. We count those, since several edges may come as one event.
 */
#define SLEEPS_PER_DRAIN 32

/* The part of a set that is on one lane. */
struct part {
	struct part *next;
	struct lane *lane;
	int socket;      /* -1 once the worker has hung up */
	unsigned sleeps; /* since the socket was drained */
	size_t member_count;
	uint64_t is_member[SLOT_WORDS];

	/* What has been taken from the board and not yet reported. */
	uint64_t due[SLOT_WORDS], due_words[SLOT_WORDS / 64];
	struct connection *members[]; /* by slot */
};

struct set {
	uint64_t process;
	uint32_t number;   /* its place on each board */
	size_t references; /* the program's, and each member's */
	int epoll;
	bool asleep;
	struct spin spin;
	struct part *parts;
};

static uint64_t numbers_in_use; /* under the process lock */

static void part_free(struct set *set, struct part *part)
{
	struct part **link = &set->parts;

	while (*link != part)
		link = &(*link)->next;
	*link = part->next;
	close_fd(&part->socket);
	lane_release(part->lane);
	free(part);
}

static void set_release(struct set *set)
{
	if (--set->references > 0)
		return;
	while (set->parts)
		part_free(set, set->parts);
	process_lock();
	numbers_in_use &= ~BIT(set->number);
	process_unlock();
	free(set);
}

static bool claim_number(struct set *set)
{
	process_lock();
	bool vacant = numbers_in_use != UINT64_MAX;
	if (vacant) {
		set->process = process_claim();
		set->number = (uint32_t)__builtin_ctzll(~numbers_in_use);
		numbers_in_use |= BIT(set->number);
	}
	process_unlock();
	return vacant;
}

tlssep_status_t tlssep_set_open(tlssep_set_t *set)
{
	if (!set)
		return report(TLSSEP_STATUS_INVALID, "the set is NULL");
	*set = (tlssep_set_t){ .fd = -1 };
	if (!process_setup())
		return last_error.status;

	AUTO_FREE struct set *made = calloc(1, sizeof *made);
	AUTO_CLOSE int epoll = made ? above_stdio(epoll_create1(EPOLL_CLOEXEC)) : -1;
	if (epoll < 0)
		return report_errno("cannot make a set");
	if (!claim_number(made))
		return report(TLSSEP_STATUS_LIMIT, "a process has at most %d sets",
		              TLSSEP_MAX_SETS);
	made->references = 1;
	made->epoll = take_fd(&epoll);
	made->asleep = true;
	made->spin.limit_ns = SPIN_NS;
	set->fd = made->epoll;
	set->opaque = TAKE(made);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_set_close(tlssep_set_t *set)
{
	if (!set)
		return report(TLSSEP_STATUS_INVALID, "the set is NULL");
	struct set *open = TAKE(set->opaque);
	set->fd = -1;
	if (open) {
		close_fd(&open->epoll);
		set_release(open);
	}
	return TLSSEP_STATUS_OK;
}

static struct set *set_of(const tlssep_set_t *set)
{
	struct set *open = set ? set->opaque : NULL;

	if (!open) {
		fail(&last_error, TLSSEP_STATUS_INVALID, "the set is not open");
		return NULL;
	}
	if (!process_is(open->process)) {
		fail(&last_error, TLSSEP_STATUS_FORKED,
		     "the set belongs to the process that made it, before the fork");
		return NULL;
	}
	return open;
}

static struct set_bell *bell_of(const struct set *set, const struct part *part)
{
	return &part->lane->board->sets[set->number];
}

static struct part *part_new(struct set *set, struct lane *lane)
{
	AUTO_FREE struct part *part =
		calloc(1, sizeof *part + lane->capacity * sizeof(struct connection *));
	AUTO_CLOSE int ours = -1, theirs = -1;
	struct epoll_event wake = { .events = EPOLLIN | EPOLLRDHUP | EPOLLET, .data.ptr = part };
	struct outgoing request;

	if (!part) {
		fail_memory(&last_error);
		return NULL;
	}
	if (!socket_pair(SOCK_STREAM, &ours, &theirs))
		return NULL;
	part->lane = lane;
	bell_of(set, part)->asleep = set->asleep;
	code_set_request(request_begin(&request, REQUEST_SET, 0),
	                 &(struct set_request){ set->number });
	if (!lane_send(lane, &request, &theirs, 1, 0))
		return NULL;
	if (epoll_ctl(set->epoll, EPOLL_CTL_ADD, ours, &wake) < 0) {
		fail_errno(&last_error, "cannot add a worker to the set");
		return NULL;
	}
	part->socket = take_fd(&ours);
	lane_retain(lane);
	part->next = set->parts;
	set->parts = part;
	return TAKE(part);
}

static struct part *find_part(const struct set *set, const struct lane *lane)
{
	for (struct part *part = set->parts; part; part = part->next)
		if (part->lane == lane && part->socket >= 0)
			return part;
	return NULL;
}

bool set_join(const tlssep_set_t *set, struct connection *connection, uint32_t *ret_number)
{
	struct set *open = set_of(set);

	if (!open)
		return false;
	struct part *part = find_part(open, connection->lane);
	if (!part)
		part = part_new(open, connection->lane);
	if (!part)
		return false;
	part->members[connection->index] = connection;
	part->is_member[connection->index / 64] |= BIT(connection->index);
	part->member_count++;
	open->references++;
	connection->set = open;
	connection->part = part;
	*ret_number = open->number;
	return true;
}

void set_leave(struct connection *connection)
{
	struct part *part = connection->part;
	uint32_t word = connection->index / 64;

	if (!connection->set)
		return;
	part->members[connection->index] = NULL;
	part->is_member[word] &= ~BIT(connection->index);
	part->due[word] &= ~BIT(connection->index);
	part->member_count--;
	if (part->socket < 0 && part->member_count == 0)
		part_free(connection->set, part);
	set_release(TAKE(connection->set));
}

/* Several sets may share a word of the board, so we clear only our own members' bits. */
static void take_from_board(const struct set *set, struct part *part)
{
	struct set_bell *bell = bell_of(set, part);
	struct board *board = part->lane->board;

	for (unsigned group = 0; group < COUNT(bell->words); group++) {
		uint64_t words = bell->words[group] ? atomic_exchange(&bell->words[group], 0) : 0;

		part->due_words[group] |= words;
		while (words) {
			unsigned word = group * 64 + pop_lowest_bit(&words);
			uint64_t ours = part->is_member[word];

			part->due[word] |= atomic_fetch_and(&board->changed[word], ~ours) & ours;
		}
	}
}

static unsigned events_of(struct connection *connection)
{
	const struct slot *slot = connection->slot;
	unsigned events = 0;

	if (!connection->established && lane_has_refused(connection->lane, connection->index))
		connection->hung_up = true;
	if (connection_abandoned(connection))
		return TLSSEP_READ | TLSSEP_WRITE;
	if (!ring_dozing(&connection->in))
		events |= TLSSEP_READ;
	else if (!connection->established)
		return 0; /* The mark was left by the slot's last connection. */
	if (slot->out.stall == STALL_NONE)
		events |= TLSSEP_WRITE;
	return events;
}

/* Where tlssep_set_wait() puts its events. */
struct harvest {
	struct set *set;
	tlssep_event_t *events;
	int capacity, count;
};

static void report_due(struct part *part, struct harvest *harvest)
{
	for (unsigned group = 0; group < COUNT(part->due_words); group++) {
		while (part->due_words[group] && harvest->count < harvest->capacity) {
			unsigned word =
				group * 64 + (unsigned)__builtin_ctzll(part->due_words[group]);

			if (!part->due[word]) {
				part->due_words[group] &= ~BIT(word);
				continue;
			}
			struct connection *member =
				part->members[word * 64 + pop_lowest_bit(&part->due[word])];
			unsigned events = events_of(member);
			if (events)
				harvest->events[harvest->count++] =
					(tlssep_event_t){ member->set_data, events };
		}
	}
}

/* The worker has died, or had no descriptor left for the socket. All its members are due. */
static void note_hang_up(struct set *set, struct part *part)
{
	/* A forked child may hold the socket too, and epoll would then go on reporting it. */
	epoll_ctl(set->epoll, EPOLL_CTL_DEL, part->socket, NULL);
	close_fd(&part->socket);
	for (uint32_t word = 0; word < SLOT_WORDS; word++) {
		part->due[word] = part->is_member[word];
		part->due_words[word / 64] |= BIT(word);
		for (uint64_t members = part->is_member[word]; members;)
			part->members[word * 64 + pop_lowest_bit(&members)]->hung_up = true;
	}
	if (part->member_count == 0)
		part_free(set, part);
}

/* All that is due is reported before more is taken, so no connection can starve another. */
static bool gather(void *pointer)
{
	struct harvest *harvest = pointer;

	for (struct part *part = harvest->set->parts; part; part = part->next)
		report_due(part, harvest);
	if (harvest->count > 0)
		return true;
	for (struct part *part = harvest->set->parts; part; part = part->next) {
		/* A set that other workers keep busy never looks at the sockets. */
		if (part->socket >= 0 && part->member_count > 0 && lane_dead(part->lane))
			note_hang_up(harvest->set, part);
		take_from_board(harvest->set, part);
		report_due(part, harvest);
	}
	return harvest->count > 0;
}

static void set_asleep(struct set *set, bool asleep)
{
	set->asleep = asleep;
	for (struct part *part = set->parts; part; part = part->next) {
		bell_of(set, part)->asleep = asleep;
		if (asleep && part->sleeps < SLEEPS_PER_DRAIN)
			part->sleeps++;
	}
}

static void drain(struct part *part)
{
	char bytes[4 * SLEEPS_PER_DRAIN];

	part->sleeps = 0;
	while (recv(part->socket, bytes, sizeof bytes, MSG_DONTWAIT) == sizeof bytes)
		continue;
}

/* Waits for the workers' sockets, and leaves the set's descriptor unreadable. */
static bool take_wakes(struct set *set, int64_t deadline)
{
	struct epoll_event wakes[TLSSEP_MAX_LANES];
	int count = epoll_wait(set->epoll, wakes, COUNT(wakes), ms_until(deadline));

	if (count < 0 && errno != EINTR)
		return fail_errno(&last_error, "cannot wait for the decorator");
	for (int i = 0; i < count; i++) {
		struct part *part = wakes[i].data.ptr;

		if (wakes[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR))
			note_hang_up(set, part);
		else if (part->sleeps == SLEEPS_PER_DRAIN)
			drain(part);
	}
	return true;
}

/*
 * A worker marks the board and then reads asleep. We set asleep and then read the board, so one of
 * us sees the other.
 */
static bool await_events(struct harvest *harvest, int timeout)
{
	struct set *set = harvest->set;
	int64_t deadline = deadline_in(timeout);

	if (timeout != 0) {
		set_asleep(set, false);
		if (spin_until(&set->spin, gather, harvest))
			return true;
		set_asleep(set, true);
		if (gather(harvest))
			return true;
	}
	do {
		if (!take_wakes(set, deadline))
			return false;
		if (gather(harvest))
			return true;
		set_asleep(set, true);
	} while (!gather(harvest) && now_ms() < deadline);
	return true;
}

tlssep_status_t tlssep_set_wait(tlssep_set_t *set, tlssep_event_t *events, int capacity,
                                int timeout, int *count)
{
	struct harvest harvest = { .set = set_of(set), .events = events, .capacity = capacity };

	if (count)
		*count = 0;
	if (!harvest.set)
		return last_error.status;
	if (!events || capacity <= 0 || !count || timeout < -1)
		return report(TLSSEP_STATUS_INVALID,
		              "waiting needs room for an event, a place for the count, and a "
		              "timeout of -1 or more");
	if (!gather(&harvest) && !await_events(&harvest, timeout))
		return last_error.status;
	if (harvest.count > 0 && harvest.set->asleep)
		set_asleep(harvest.set, false);
	*count = harvest.count;
	return TLSSEP_STATUS_OK;
}
