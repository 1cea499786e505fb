/* A link is one client, from its arrival until the decorator takes both its ends. */
#ifndef PROXY_LINK_H
#define PROXY_LINK_H

#include "channel/dialer.h"
#include "cli/proxy/log.h"
#include "cli/proxy/target.h"

#include <sys/queue.h>

/* The most that a link holds at a time. */
#define DESCRIPTORS_PER_LINK 3

enum stage {
	SILENT, /* the client has sent nothing, and so costs the decorator nothing */
	HANDSHAKING,
	QUEUED, /* behind the limit on commands, or a look-up of the target */
	CONNECTING,
	STAGE_COUNT
};

struct link {
	TAILQ_ENTRY(link) in_stage;
	enum stage stage;
	int64_t entered, deadline;
	int watched; /* the descriptor that is in epoll, or -1 */

	int client; /* for a server, the decorator has a copy of it from the handshake on */
	struct client_ends ends;
	char *stranger; /* for connect: why this client may not borrow an identity, or NULL */

	tlssep_desc_t tls;
	bool owed_cut; /* the client speaks TLS, and no alert tells it of a failure */

	struct target *target;
	struct addresses *addresses;
	struct dialer dialer;
};

/* Links add their descriptors to epoll, with the link as the data of the event. */
void links_set_up(int epoll);

/* Begins in the first stage, and owns the socket. NULL if memory is short. */
struct link *link_new(int client, const struct address *from);

void link_move(struct link *link, enum stage stage);

/* Has the loop report these events, until the next move or unwatch. On failure, drops the link. */
void link_await(struct link *link, int fd, uint32_t events);
void link_unwatch(struct link *link);

/* Each frees the link. The last two keep the client from seeing a clean end, and the last logs. */
void link_release(struct link *link);
void link_cut(struct link *link);
void link_drop(struct link *link, enum topic topic, const char *format, ...) PRINTF(3, 4);

size_t links_count(void);
size_t links_in(enum stage stage);
struct link *links_oldest(enum stage stage);

/* Oldest first. visit may move or free the link that it is given, but no other. */
void links_visit(enum stage stage, void (*visit)(struct link *link));

/* Drops a link that has been waiting too long, if there is one. */
bool links_make_room(void);

#endif
