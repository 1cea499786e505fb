/* REQUEST_CHECK: whether a server could present an identity. The keeper's answer is awaited in a
 * task. */
#ifndef DECORATOR_WORKER_CHECK_H
#define DECORATOR_WORKER_CHECK_H

#include "channel/util.h"

/* The library asks one at a time, so this cancels any that it has given up on. name may be NULL. */
void check_begin(uint32_t serial, const char *name);

/* Continues the check if the keeper has answered. */
void check_serve(void);
bool check_is_due(void);

#endif
