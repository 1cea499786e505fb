/*
 * The directories where keepers have their sockets and their ledgers. Those of isolated decorators
 * are one for each user, below the state directory, where only root and tlssep can reach them. In
 * same-user mode there is one for each policy, below a private directory in /tmp.
 */
#ifndef STATUS_PLACE_H
#define STATUS_PLACE_H

#include "channel/socket.h"
#include "decorator/process/caller.h"

#define SOCKET_PREFIX "keeper-" /* The keeper's pid and a random number follow. */

struct place_path {
	char text[sizeof(struct sockaddr_un)];
};

/* The directory above those of all users, or above those of all this user's policies. */
struct place_path place_parent(const struct caller *caller);

/* Gives the directory for one user's contexts, or -1. With make, creates it if it is missing. */
int place_open(const struct caller *caller, uid_t user, bool make, struct place_path *ret_path,
               struct error *error);

MUST_CHECK bool place_address(const struct place_path *path, const char *name,
                              struct sockaddr_un *ret, struct error *error);

/* A socket that is connected to that keeper, or -1. Removes what a killed keeper has left. */
int place_connect(int directory, const struct place_path *path, const char *name);

/* Calls visit() with the name of each keeper that is still there. visit may be NULL. */
void place_scan(int directory, const struct place_path *path,
                void (*visit)(const char *name, void *argument), void *argument);

#endif
