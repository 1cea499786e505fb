/* What the proxies write to standard error while they run. */
#ifndef PROXY_LOG_H
#define PROXY_LOG_H

#include "channel/util.h"

/* Each has a limit of its own, so that a flood of bad clients cannot hide a failed target. */
enum topic { ABOUT_A_CLIENT, ABOUT_A_TARGET, ABOUT_US, TOPIC_COUNT };

/* Prints a line, unless there have been too many of late or nobody is reading them. */
void complain(enum topic topic, const char *format, ...) PRINTF(2, 3);

/* Whether a line can be written without waiting. A signal handler may call it. */
bool log_has_room(void);

/* Gives a socket for the log_socket option, or -1 with errno set. A thread prints its lines. */
int log_follow_decorator(void);

#endif
