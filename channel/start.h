/* Starting a decorator, or one of its processes. */
#ifndef CHANNEL_START_H
#define CHANNEL_START_H

#include "channel/error.h"

#include <sys/types.h>

/* NULL if it is unset or empty, or if the program is set-id. */
const char *variable(const char *name);

/* Like error_set_errno() after fork(2), but says what its EAGAIN means. */
void error_set_fork(struct error *error, const char *what);

/* Starts the decorator that the environment asks for, on the other end of a context socket. */
MUST_CHECK bool start_decorator(int socket, pid_t *ret_child, struct error *error);

#endif
