/*
 * Starting a decorator, which tlssep run does early, so that it loads while the program does.
 *
 * Such a head start is held by a process of its own, which listens on an abstract socket until the
 * deadline in HEAD_START_VARIABLE. It gives the context socket, not yet greeted, only to the
 * process that it was made for, and only while that has the same rights. That process knows the
 * socket for its own because it made it listen, before the exec. Failing any of this, it starts a
 * decorator as usual.
 */
#ifndef CHANNEL_START_H
#define CHANNEL_START_H

#include "channel/error.h"

#include <sys/un.h>

#define HEAD_START_VARIABLE "TLSSEP_HEAD_START"

/* NULL if it is unset or empty, or if the program is set-id. */
const char *variable(const char *name);

/* Starts the decorator that the environment asks for, on the other end of a context socket. */
MUST_CHECK bool start_decorator(int socket, pid_t *ret_child, struct error *error);

/* The name is another for each process, and for each decorator and policy that it may ask for. */
MUST_CHECK bool head_start_address(int64_t deadline, struct sockaddr_un *ret);

/* Whether the other end of a socket was made by that process, as our effective user. */
bool is_peer(int socket, pid_t process);

#endif
