/*
 * One context's counters, in memory that the spawner shares with all its children. Counting makes
 * no system call, and a count outlives the worker that made it. Any worker can write anything here,
 * so the numbers are only ever added to those of its own caller.
 */
#ifndef STATUS_TALLY_H
#define STATUS_TALLY_H

#include <stdint.h>

/* These are positions in stored records, so they never change. */
enum counter {
	COUNT_FULL, /* handshakes that succeeded, in full or by resuming */
	COUNT_RESUMED,
	COUNT_TLS12, /* the same handshakes, by version and by group */
	COUNT_TLS13,
	COUNT_POST_QUANTUM,
	COUNT_RECEIVED, /* bytes of plaintext */
	COUNT_SENT,
	COUNT_RELOAD_FAILURES,
	COUNT_SIGNATURES,  /* only in the record of a key */
	COUNT_FAILED = 16, /* the first of one counter for each tlssep_status_t */
	COUNTERS = 64
};

/* Until this has been called, counts go nowhere. */
void tally_share(void);

/* In a new worker, picks a part of the memory that few others use. */
void tally_join(void);

void tally_add(enum counter counter, uint64_t amount);
void tally_read(uint64_t ret_untrusted[static COUNTERS]);

#endif
