/* channel/limiter.c: how many lines a flood gets. */
#include "channel/limiter.h"
#include "check.h"

#define START 1000000

static int flood(struct limiter *limiter, int64_t now, int lines)
{
	struct limiter_note note;
	int admitted = 0;

	for (int i = 0; i < lines; i++)
		if (limiter_admit(limiter, now, &note))
			admitted++;
	return admitted;
}

static void a_flood_gets_one_burst_and_then_the_steady_rate(void **state)
{
	(void)state;
	struct limiter limiter = { 0 };

	assert_int_equal(flood(&limiter, START, 1000), LIMITER_BURST);
	assert_int_equal(flood(&limiter, START + 1000, 1000), LIMITER_LINES_PER_SECOND);
	assert_int_equal(flood(&limiter, START + 3600000, 1000), LIMITER_BURST);
}

static void the_next_line_counts_those_that_were_dropped(void **state)
{
	(void)state;
	struct limiter limiter = { 0 };
	struct limiter_note note;

	flood(&limiter, START, LIMITER_BURST + 7);
	assert_true(limiter_admit(&limiter, START + 1000, &note));
	assert_string_equal(note.text, " (7 earlier lines dropped)");
	assert_true(limiter_admit(&limiter, START + 1000, &note));
	assert_string_equal(note.text, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_flood_gets_one_burst_and_then_the_steady_rate),
		cmocka_unit_test(the_next_line_counts_those_that_were_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
