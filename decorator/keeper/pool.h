/*
 * The keeper's threads. All wait for the same descriptors, and one starts another whenever it is
 * the last that is idle. So a slow question holds up no other, and with no second thread all still
 * works.
 */
#ifndef KEEPER_POOL_H
#define KEEPER_POOL_H

#include "channel/error.h"

#include <stdnoreturn.h>

/* ready() is called in one thread when fd is readable, and not again until pool_resume(). */
struct pool_source {
	int fd;
	void (*ready)(struct pool_source *source, void *workspace);
};

/* Each thread gets a workspace of this size. */
MUST_CHECK bool pool_prepare(size_t workspace_size, struct error *error);

/* Sets errno on failure. Closing the descriptor takes it out again. */
MUST_CHECK bool pool_add(struct pool_source *source);
void pool_resume(struct pool_source *source);

/* Makes this thread the pool's first. */
noreturn void pool_run(void);

#endif
