/* What the decorator's processes share. main.c has the order in which they come to be. */
#ifndef DECORATOR_DECORATOR_H
#define DECORATOR_DECORATOR_H

#include "channel/message.h"
#include "channel/protocol.h"

#include <stdnoreturn.h>
#include <sys/types.h>

/*
 * Each process has the application on CONTEXT_FD: the context socket, or a worker's lane socket.
 * A resolver has its worker there. The spawner and the workers have the keeper on KEEPER_FD, and
 * the keeper has the spawner there.
 */
#define KEEPER_FD 4

/* Who is served, according to the kernel and to whoever started us. */
struct caller {
	tlssep_mode_t mode;
	uid_t uid;
	gid_t *groups; /* the primary one too */
	size_t group_count;
	const char *config;        /* same-user mode: the whole policy, or NULL for the system's */
	const char *bound_profile; /* service mode: the profile that this socket grants, or NULL */
};

/* process.c */

/* Leaves the reason with the application or, if there is none, on standard error. */
noreturn void die(tlssep_status_t status, const char *format, ...) PRINTF(2, 3);
noreturn void die_errno(const char *what);

/* Leaves a failure on a socket, for whoever may be listening. */
void error_send(int socket, const struct error *error);

void reset_inherited_state_or_die(void);
void detach_from_stdio_or_die(void);
void move_fd_or_die(int from, int to);

/* Forks, and names the child for ps(1). */
pid_t fork_named(const char *name);

/* privilege.c */

/* The user and group that own the installed decorator, if it is set-id and they are not root's. */
MUST_CHECK bool service_account(uid_t *ret_uid, gid_t *ret_gid);
void identify_parent_or_die(struct caller *ret);
void identify_peer_or_die(int socket, struct caller *ret);
void become_or_die(uid_t uid, gid_t gid);
void drop_capabilities_or_die(void);
void forbid_inspection_or_die(void);

/* sandbox.c */

enum sandbox { SANDBOX_SPAWNER, SANDBOX_KEEPER, SANDBOX_WORKER, SANDBOX_RESOLVER };
void enter_sandbox_or_die(enum sandbox sandbox);

/* Where the kernel has Landlock: no execution, and no writing but to these paths. */
void confine_files_or_die(const char *state_directory, const char *const *devices, size_t count);

/* listener.c */

int listener_socket_or_die(const char *path, const char *bound_profile);

/* Returns only in a child that has a caller on CONTEXT_FD. */
void listen_for_callers(int listener, unsigned processes_per_user);

/* Records how many processes this context has. False if its user may not have that many. */
bool listener_account(unsigned processes);

/* Puts that record out of reach, in a process that handles untrusted input. */
void listener_forget(void);

/* Each process's main loop. */

noreturn void spawner_run(const struct caller *caller);
noreturn void keeper_run(const struct caller *caller);
noreturn void worker_run(void);
noreturn void resolver_run(void);

/* Lets the keeper wipe what OpenSSL frees. Must come before OpenSSL's first allocation. */
void keeper_hook_free(void);

/* Does the part of a worker's start-up that needs files, once for all of them. */
void worker_prepare(void);

#endif
