/* Who is calling, and whom the decorator runs as. */
#ifndef DECORATOR_BOOT_PRIVILEGE_H
#define DECORATOR_BOOT_PRIVILEGE_H

#include "channel/util.h"
#include "decorator/process/caller.h"

/* The user and group that own the installed decorator, if it is set-id and they are not root's. */
MUST_CHECK bool service_account(uid_t *ret_uid, gid_t *ret_gid);

void identify_parent_or_die(struct caller *ret);
void identify_peer_or_die(int socket, struct caller *ret);
void become_or_die(uid_t uid, gid_t gid);
void drop_capabilities_or_die(void);
void forbid_inspection_or_die(void);

#endif
