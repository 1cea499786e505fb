/* A link is one client, from its arrival until the decorator takes both its ends. */
#ifndef PROXY_LINK_H
#define PROXY_LINK_H

#include "cli/proxy/settings.h"

/* The most that a link holds at a time. */
#define DESCRIPTORS_PER_LINK 3

struct link;

/* Links add their descriptors to epoll, with the link as the data of the event. */
void links_set_up(const struct settings *settings, tlssep_context_t *context, int epoll);

/* Owns the socket from here on. */
void link_begin(int client, const struct address *from);

/* After an event. Frees no other link. */
void link_ready(struct link *link);

size_t links_count(void);

/* The calls below may free any link, so handle all events first. */

/* Lets those go on that were waiting for their turn to run a command, or for a look-up. */
void links_resume(void);

/* Enforces the time limits, and tries again where there was nothing to wait on. */
void links_sweep(void);

/* Drops a link that has been waiting too long, if there is one. */
bool links_make_room(void);

#endif
