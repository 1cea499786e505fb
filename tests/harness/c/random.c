#include "random.h"

#include <pthread.h>

static char bytes[PAYLOAD_SIZE];

/* Knuth's 64-bit linear congruence, whose upper half is good enough for tests. */
static uint32_t next(uint64_t *state)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(*state >> 32);
}

int random_below(uint64_t *state, int bound)
{
	return (int)((uint64_t)next(state) * (uint64_t)bound >> 32);
}

int random_size(uint64_t *state, int bits)
{
	return 1 + random_below(state, 1 << random_below(state, bits + 1));
}

void random_fill(uint64_t *state, void *buf, size_t size)
{
	uint64_t local = *state;

	for (size_t i = 0; i < size; i++)
		((unsigned char *)buf)[i] = (unsigned char)(next(&local) >> 24);
	*state = local;
}

static void make_payload(void)
{
	random_fill(&(uint64_t){ 1 }, bytes, sizeof bytes);
}

const char *payload(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_payload);
	return bytes;
}
