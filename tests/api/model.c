/*
 * Random calls on both ends of a connection, against a queue of bytes for each direction.
 *
 * The model checks every byte and every status, and holds notificationfd to three promises:
 *  - if it polls ready, the call does not have to wait;
 *  - if the model says that the call cannot have to wait for long, it polls ready;
 *  - after AGAIN, an edge-triggered epoll gets an event before the call can succeed.
 *
 * Other stories run in a set, which has one promise to keep: after AGAIN or a short write, it gives
 * an event once the model says that the call can go on.
 */
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "support.h"

enum { STEPS = 150, SIZE_BITS = 21, QUEUE_SIZE = 16 * MIB, FOREVER = -1 };

/* One direction of notificationfd. In a set, only owed is used. */
struct watch {
	int fd;
	short event;
	int epoll; /* edge-triggered, for this direction alone */
	bool owed; /* the last call gave AGAIN, and no edge has followed yet */
};

struct end {
	tlssep_desc_t desc;
	struct end *other;
	struct watch in, out;
	char *sent; /* all that was taken, of which the other end has read up to head */
	int head, tail;
	bool shut;
};

static uint64_t dice;
static int file;
static tlssep_set_t set; /* open during the stories in a set */
static int timeout;      /* of the current call */
static struct {
	int reads_held, writes_held, edges, ends, set_events;
} seen;

static int in_flight(const struct end *end)
{
	return end->tail - end->head;
}

static struct watch watch_new(int fd, short event)
{
	struct watch watch = { .fd = fd, .event = event, .epoll = must(epoll_create1(0)) };
	struct epoll_event wanted = { .events = (event == POLLIN ? EPOLLIN : EPOLLOUT) | EPOLLET };

	must(epoll_ctl(watch.epoll, EPOLL_CTL_ADD, fd, &wanted));
	return watch;
}

static bool in_set(void)
{
	return set.opaque != NULL;
}

/* Gives the number of events. */
static int take_set_events(int wait)
{
	tlssep_event_t events[2];
	int count;

	assert_ok(tlssep_set_wait(&set, events, 1 + random_below(&dice, 2), wait, &count));
	for (int i = 0; i < count; i++) {
		struct end *end = events[i].data;

		if (events[i].events & TLSSEP_READ)
			end->in.owed = false;
		if (events[i].events & TLSSEP_WRITE)
			end->out.owed = false;
	}
	return count;
}

/* Waits in the library, or as another event loop would. */
static void await_set_event(const struct watch *watch)
{
	while (watch->owed) {
		if (random_below(&dice, 2))
			assert_true(take_set_events(PATIENCE) > 0);
		else if (take_set_events(0) == 0)
			assert_true(polls(set.fd, POLLIN, PATIENCE));
	}
	seen.set_events++;
}

/* Tells whether the descriptor is ready before a call. If `due`, it may have to become so. */
static bool watch_before(struct watch *watch, bool due)
{
	if (in_set()) {
		if (due && watch->owed && random_below(&dice, 4))
			await_set_event(watch);
		return false; /* An event says only that a call may succeed. */
	}

	bool await = due && random_below(&dice, 2);
	bool ready = polls(watch->fd, watch->event, await ? PATIENCE : 0);
	bool owed = watch->owed && ready;
	int edges =
		must(epoll_wait(watch->epoll, &(struct epoll_event){ 0 }, 1, owed ? PATIENCE : 0));

	assert_true(ready || !await);
	assert_true(edges || !owed);
	seen.edges += owed;
	watch->owed &= !edges;
	return ready || edges;
}

/* Tells whether the call was held up, which it may be only if the descriptor was not ready. */
static bool watch_after(struct watch *watch, bool ready, tlssep_status_t status)
{
	watch->owed = status == TLSSEP_STATUS_AGAIN;
	if (status == TLSSEP_STATUS_OK)
		return false;
	assert_false(ready);
	assert_int_not_equal(timeout, FOREVER);
	if (timeout == 0)
		assert_again(status);
	else
		assert_fails(status, TIMEOUT, "timed out");
	return true;
}

static void step_read(struct end *end, bool peek)
{
	static char buf[1 << SIZE_BITS];
	struct end *from = end->other;
	int size = random_size(&dice, SIZE_BITS);
	bool due = in_flight(from) > 0 || from->shut;
	bool ready = watch_before(&end->in, due);
	int got;

	assert_true(due || !ready);
	if (!due && timeout == FOREVER)
		return;
	tlssep_status_t status = (peek ? tlssep_peek : tlssep_read)(&end->desc, buf, size, &got);
	if (watch_after(&end->in, ready, status)) {
		seen.reads_held++;
		return;
	}
	assert_true(due);
	assert_in_range(got, MIN(1, in_flight(from)), MIN(size, in_flight(from)));
	assert_true(memcmp(buf, from->sent + from->head, (size_t)got) == 0);
	from->head += peek ? 0 : got;
	seen.ends += got == 0;
}

/* A call that may wait for ever needs someone to read at the other end. */
struct drain {
	struct reader reader;
	pthread_t thread;
};

static void drain_begin(struct end *end, int coming, struct drain *drain)
{
	if (timeout != FOREVER)
		return;
	assert_ok(tlssep_settimeout(&end->other->desc, TLSSEP_READ, -random_below(&dice, 2)));
	drain->reader = (struct reader){ &end->other->desc, end->sent + end->head,
		                         in_flight(end) + coming, 0 };
	drain->thread = start_reader(&drain->reader);
}

static void drain_end(struct end *end, struct drain *drain)
{
	if (timeout != FOREVER)
		return;
	join_thread(drain->thread);
	end->head = end->tail;
	end->other->in.owed = false;
}

static void step_send(struct end *end, bool from_file)
{
	int size = random_below(&dice, 8) ? random_size(&dice, SIZE_BITS)
	                                  : random_below(&dice, 1 << SIZE_BITS) + 1;
	int offset = random_below(&dice, PAYLOAD_SIZE - size);
	const char *bytes = payload() + offset;
	struct drain drain = { 0 };
	int taken = 0;

	if (size > QUEUE_SIZE - end->tail)
		return;
	bool ready = watch_before(&end->out, in_flight(end) == 0);
	memcpy(end->sent + end->tail, bytes, (size_t)size);
	drain_begin(end, end->shut ? 0 : size, &drain);
	tlssep_status_t status =
		from_file ? tlssep_sendfile(&end->desc, file, (uint64_t)offset, (uint64_t)size)
			  : tlssep_write(&end->desc, bytes, size, &taken);
	if (from_file && status == TLSSEP_STATUS_OK)
		taken = size;

	if (end->shut) {
		assert_fails(status, CLOSED, "shut down");
		assert_int_equal(taken, 0);
	} else if (watch_after(&end->out, ready && taken == 0, status)) {
		assert_in_range(taken, 0, timeout == 0 ? 0 : size - 1);
		seen.writes_held++;
	} else {
		assert_in_range(taken, timeout == 0 ? 1 : size, size);
		if (in_set() && taken < size)
			end->out.owed = true;
	}
	end->tail += taken;
	drain_end(end, &drain);
}

static void step_flush(struct end *end)
{
	struct drain drain = { 0 };

	if (end->shut)
		return;
	watch_before(&end->out, in_flight(end) == 0);
	drain_begin(end, 0, &drain);
	watch_after(&end->out, false, tlssep_flush(&end->desc));
	drain_end(end, &drain);
}

static void step(struct end *end)
{
	int choice = random_below(&dice, 200);

	assert_ok(tlssep_settimeout(&end->desc, TLSSEP_READ | TLSSEP_WRITE, timeout));
	if (choice < 100) {
		step_read(end, choice < 25);
	} else if (choice < 180) {
		step_send(end, choice < 120);
	} else if (choice < 199) {
		step_flush(end);
	} else {
		assert_ok(tlssep_shutdown(&end->desc));
		end->shut = true;
	}
}

/* One end closes, perhaps with input unread. The other must get every byte and a clean end. */
static void finish(struct end *end)
{
	struct end *other = end->other;
	struct drain drain = { 0 };

	timeout = -random_below(&dice, 2);
	assert_ok(tlssep_settimeout(&end->desc, TLSSEP_CLOSE, timeout));
	assert_ok(tlssep_settimeout(&other->desc, TLSSEP_READ, timeout));
	drain_begin(end, 0, &drain);
	assert_ok(tlssep_close(&end->desc));
	drain_end(end, &drain);
	expect_bytes(&other->desc, end->sent + end->head, in_flight(end));
	expect_end(&other->desc);

	tlssep_status_t status = tlssep_close(&other->desc);
	if (in_flight(other) == 0 || status != TLSSEP_STATUS_CLOSED)
		assert_ok(status);
}

static char queues[2][QUEUE_SIZE];

/* Seeds take turns: blocking, non-blocking, and a mixture with short time limits. */
static void run(tlssep_context_t *context, int seed)
{
	const int timeouts[] = { FOREVER, 0, 1, 0, 0 };
	struct end ends[2];
	struct pair pair;

	print_message("seed %d\n", seed);
	dice = (uint64_t)seed;
	pair_open(context, &pair);
	for (int i = 0; i < 2; i++) {
		tlssep_desc_t desc = i ? pair.server : pair.client;

		ends[i] = (struct end){ .desc = desc,
			                .other = &ends[!i],
			                .in = watch_new(desc.notificationfd, POLLIN),
			                .out = watch_new(desc.notificationfd, POLLOUT),
			                .sent = queues[i] };
	}
	for (int i = 0; i < STEPS; i++) {
		timeout = timeouts[seed % 3 < 2 ? seed % 3 : random_below(&dice, COUNT(timeouts))];
		step(&ends[random_below(&dice, 2)]);
	}
	finish(&ends[random_below(&dice, 2)]);
	for (int i = 0; i < 2; i++) {
		must(close(ends[i].in.epoll));
		must(close(ends[i].out.epoll));
	}
}

static void run_in_set(tlssep_context_t *context, int seed)
{
	struct end ends[2];
	int fds[2];

	print_message("seed %d, in a set\n", seed);
	dice = (uint64_t)seed;
	timeout = 0;
	assert_ok(tlssep_set_open(&set));
	tcp_pair(fds);
	for (int i = 0; i < 2; i++) {
		tlssep_options_t options = { .set = &set, .set_data = &ends[i] };

		if (i == 0)
			options.expected_name = "localhost";
		else
			options.flags = TLSSEP_SERVER;
		ends[i] = (struct end){ .other = &ends[!i], .in.owed = true, .sent = queues[i] };
		assert_ok(tlssep_start(context, fds[i], &options, &ends[i].desc));
	}
	for (int i = 0; i < 2; i++) {
		await_set_event(&ends[i].in);
		assert_ok(tlssep_handshake(&ends[i].desc));
	}
	for (int i = 0; i < STEPS; i++)
		step(&ends[random_below(&dice, 2)]);

	/* Each end must get every byte, and a clean end. */
	for (int i = 0; i < 2; i++) {
		int ends_before = seen.ends;

		assert_ok(tlssep_shutdown(&ends[i].desc));
		ends[i].shut = true;
		while (seen.ends == ends_before)
			step_read(ends[i].other, false);
	}
	for (int i = 0; i < 2; i++)
		assert_ok(tlssep_close(&ends[i].desc));
	assert_ok(tlssep_set_close(&set));
}

static void random_calls_agree_with_a_byte_queue(void **state)
{
	file = scratch_file(payload(), PAYLOAD_SIZE);
	for (int seed = 0; seed < (long_run() ? 3000 : 30); seed++) {
		alarm(WATCHDOG);
		run(*state, seed);
	}
	must(close(file));

	print_message("%d reads and %d writes held up, %d edges owed, %d ends read\n",
	              seen.reads_held, seen.writes_held, seen.edges, seen.ends);
	assert_true(seen.reads_held && seen.writes_held && seen.edges && seen.ends);
}

static void random_calls_in_a_set_lose_no_readiness(void **state)
{
	int stories = long_run() ? 1000 : 10;

	memset(&seen, 0, sizeof seen);
	file = scratch_file(payload(), PAYLOAD_SIZE);
	for (int seed = 0; seed < stories; seed++) {
		alarm(WATCHDOG);
		run_in_set(*state, seed);
	}
	must(close(file));

	print_message("%d reads and %d writes held up, %d events owed\n", seen.reads_held,
	              seen.writes_held, seen.set_events);
	assert_true(seen.reads_held && seen.writes_held);
	assert_true(seen.set_events > 2 * stories); /* The handshakes account for that many. */
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(random_calls_agree_with_a_byte_queue),
		TEST(random_calls_in_a_set_lose_no_readiness),
	};

	return RUN_TESTS(tests);
}
