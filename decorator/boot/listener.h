/* Service mode: a spawner for each caller that connects, within a limit for each user. */
#ifndef DECORATOR_BOOT_LISTENER_H
#define DECORATOR_BOOT_LISTENER_H

#include <stdbool.h>

/* Listens on a path, or with "-" checks the socket that a service manager put on standard input. */
int listener_socket_or_die(const char *path, const char *bound_profile);

/* Returns only in a child that has a caller on CONTEXT_FD. */
void listen_for_callers(int listener, unsigned processes_per_user, const char *bound_profile);

/* In a spare: returns once it has a caller on CONTEXT_FD. */
void listener_await_caller(void);

/* Records how many processes this context has. False if its user may not have that many. */
bool listener_account(unsigned processes);

/* Unmaps those records, in a process that handles untrusted input. */
void listener_forget(void);

#endif
