/* Socket addresses, and looking them up. */
#ifndef CHANNEL_ADDRESS_H
#define CHANNEL_ADDRESS_H

#include "channel/error.h"
#include "channel/host.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_un local;
	};
	socklen_t size;
};

/* One block of memory, which free() releases. */
struct addresses {
	size_t count;
	struct address item[];
};

/* Both give NULL if memory is short. New addresses are all zeros. */
struct addresses *addresses_new(size_t count);
struct addresses *addresses_copy(const struct addresses *addresses);

enum lookup {
	LOOKUP_FOUND,
	LOOKUP_ABSENT, /* the answer was that the host has no address */
	LOOKUP_FAILED  /* there was no answer, or the question was at fault */
};

/*
 * Asks the system's resolver, and waits for it. port is a number or a service name, and is used
 * unless the host has its own. Sets *ret if an address was found, and otherwise error.
 */
MUST_CHECK enum lookup addresses_look_up(const struct host *host, const char *port,
                                         struct addresses **ret, struct error *error);

/* 0 unless the address is IP. */
uint16_t address_port(const struct address *address);

#endif
