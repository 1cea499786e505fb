/* The program that this process runs, and whether it is exempt from the guard. */
#ifndef PRELOAD_GUARD_SELF_H
#define PRELOAD_GUARD_SELF_H

#include <stdbool.h>

/* Its executable, or without /proc the name that it was started by. */
const char *self_path(void);

/* The first call may start a decorator, so ask only on the way to a refusal. */
bool self_is_exempt(void);

#endif
