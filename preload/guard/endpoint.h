/* A host and a port, in one spelling, so that two of them can be compared as text. */
#ifndef PRELOAD_GUARD_ENDPOINT_H
#define PRELOAD_GUARD_ENDPOINT_H

#include "channel/util.h"
#include "tlssep.h"

#include <sys/socket.h>

struct endpoint {
	char host[TLSSEP_MAX_NAME_SIZE]; /* a name in lower case, or an address */
	bool is_address;
	uint16_t port; /* 0 if it is not known */
};

/* From "HOST" or "HOST:PORT". False if the text is neither. */
MUST_CHECK bool endpoint_parse(const char *text, struct endpoint *ret);

/* From the 4 bytes of an AF_INET address, or the 16 of an AF_INET6 one. */
struct endpoint endpoint_of_bytes(int family, const void *address, uint16_t port);

/* These give false unless the address is IPv4 or IPv6. */
MUST_CHECK bool endpoint_of_address(const struct sockaddr *address, socklen_t size,
                                    struct endpoint *ret);
MUST_CHECK bool endpoint_of_peer(int fd, struct endpoint *ret);

#endif
