#include "thread.h"

#include "check.h"
#include "pair.h"

pthread_t start_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	abort_on_failure();
	assert_int_equal(pthread_create(&thread, NULL, function, argument), 0);
	return thread;
}

void join_thread(pthread_t thread)
{
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void *run_reader(void *argument)
{
	const struct reader *reader = argument;

	nap(reader->delay);
	expect_bytes(reader->desc, reader->bytes, reader->size);
	return NULL;
}

pthread_t start_reader(struct reader *reader)
{
	return start_thread(run_reader, reader);
}
