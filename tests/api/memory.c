/* Rings take memory only while their readers take bytes. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"

enum { PAIRS = 100 };

static struct pair pairs[PAIRS];

/* What the pages of our only lane take. */
static long lane_kib(void)
{
	for (int fd = 0; fd < 64; fd++) {
		char link[32], target[64] = "";
		struct stat memory;

		must(snprintf(link, sizeof link, "/proc/self/fd/%d", fd));
		if (readlink(link, target, sizeof target - 1) > 0 &&
		    strstr(target, "memfd:tlssep")) {
			must(fstat(fd, &memory));
			return (long)memory.st_blocks / 2;
		}
	}
	fail_msg("there is no lane");
	return 0;
}

static void send_through(struct pair *pair, int size)
{
	struct reader reader = { .desc = &pair->server, .bytes = payload(), .size = size };
	pthread_t thread = start_reader(&reader);

	assert_ok(tlssep_write(&pair->client, payload(), size, NULL));
	join_thread(thread);
}

static void readers_that_stall_cost_little_and_lose_nothing(void **state)
{
	int sizes[PAIRS] = { 0 };

	for (int i = 0; i < PAIRS; i++) {
		pair_open(*state, &pairs[i]);
		assert_ok(tlssep_setnonblock(&pairs[i].client));
	}
	for (bool moved = true; moved; nap(MOMENT)) {
		moved = false;
		for (int i = 0; i < PAIRS; i++) {
			int taken = 0;

			tlssep_write(&pairs[i].client, payload() + sizes[i], MIB, &taken);
			sizes[i] += taken;
			moved |= taken > 0;
		}
	}
	/* Each pair has a full ring at both ends, and a few rings are large. */
	assert_in_range(lane_kib(), PAIRS * 64, PAIRS * 112 + 8 * 512);

	/* A reader that does take bytes gets a large ring beside them. */
	struct pair fast;
	pair_open(*state, &fast);
	send_through(&fast, 4 * MIB);
	int taken;
	assert_ok(tlssep_setnonblock(&fast.client));
	assert_ok(tlssep_write(&fast.client, payload(), MIB, &taken));
	assert_true(taken >= 256 * KIB);
	expect_bytes(&fast.server, payload(), taken);
	pair_close(&fast);

	for (int i = 0; i < PAIRS; i++) {
		expect_bytes(&pairs[i].server, payload(), sizes[i]);
		pair_close(&pairs[i]);
	}
}

static bool beat_and_measure(long most_kib)
{
	for (int i = 0; i < 4; i++)
		pair_talk(&pairs[i]);
	nap(MOMENT);
	return lane_kib() <= most_kib;
}

static void a_heartbeat_does_not_keep_the_pages_of_a_burst(void **state)
{
	const long light_kib = 8 * 16 + 16;

	for (int i = 0; i < 4; i++) {
		pair_open(*state, &pairs[i]);
		send_through(&pairs[i], 2 * MIB);
	}
	assert_true(lane_kib() > light_kib);
	assert_soon(beat_and_measure(light_kib));
	for (int i = 0; i < 4; i++) {
		send_through(&pairs[i], MIB);
		pair_close(&pairs[i]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(readers_that_stall_cost_little_and_lose_nothing),
		TEST(a_heartbeat_does_not_keep_the_pages_of_a_burst),
	};

	return RUN_TESTS(tests);
}
