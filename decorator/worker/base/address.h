/* One end of a socket as text, for facts and for the log. */
#ifndef WORKER_BASE_ADDRESS_H
#define WORKER_BASE_ADDRESS_H

#include "channel/socket.h"

struct endpoint {
	char text[64]; /* "127.0.0.1:443" or "[::1]:443"; empty unless the socket is IP */
	uint16_t port; /* or 0 */
};

struct endpoint endpoint_of(const struct sockaddr_storage *address);

#endif
