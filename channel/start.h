/*
 * Starting a decorator. The library does it at init. tlssep run does it earlier, so that the
 * decorator loads while the program does; we call that a head start.
 *
 * A holder process keeps the head start's context socket, not yet greeted, and listens on an
 * abstract socket until the deadline in HEAD_START_VARIABLE. It gives the context socket only to
 * the process that it was made for, and only while that process still has the same rights. That
 * process can trust the abstract socket because it called listen(2) on it itself, before the exec,
 * so SO_PEERCRED shows its own id. If any of this fails, the library starts a decorator as usual.
 */
#ifndef CHANNEL_START_H
#define CHANNEL_START_H

#include "channel/error.h"

#include <sys/un.h>

#define HEAD_START_VARIABLE "TLSSEP_HEAD_START"

/* NULL if it is unset or empty, or if the program is set-id. */
const char *variable(const char *name);

/* Like error_set_errno() after fork(2), but says what its EAGAIN means. */
void error_set_fork(struct error *error, const char *what);

/* Starts the decorator that the environment asks for, on the other end of a context socket. */
MUST_CHECK bool start_decorator(int socket, pid_t *ret_child, struct error *error);

/* The address depends on the process, and on the decorator and the policy that it asks for. */
MUST_CHECK bool head_start_address(int64_t deadline, struct sockaddr_un *ret);

/* Whether the other end of a socket was made by that process, as our effective user. */
bool is_peer(int socket, pid_t process);

#endif
