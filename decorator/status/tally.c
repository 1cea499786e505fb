#include "decorator/status/tally.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

/* Busy workers that added to the same cache line would slow each other down. */
#define PARTS 16

static struct part {
	_Atomic uint64_t counts[COUNTERS];
} * parts, *own;

void tally_share(void)
{
	void *memory = mmap(NULL, PARTS * sizeof *parts, PROT_READ | PROT_WRITE,
	                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return;
	parts = memory;
	own = parts;
}

void tally_join(void)
{
	if (parts)
		own = &parts[getpid() % PARTS];
}

void tally_add(enum counter counter, uint64_t amount)
{
	if (own)
		atomic_fetch_add_explicit(&own->counts[counter], amount, memory_order_relaxed);
}

void tally_read(uint64_t ret_untrusted[static COUNTERS])
{
	for (enum counter counter = 0; counter < COUNTERS; counter++) {
		ret_untrusted[counter] = 0;
		for (int part = 0; parts && part < PARTS; part++)
			ret_untrusted[counter] += parts[part].counts[counter];
	}
}
