/* Places to listen on and to connect to: from the command line, from a socket, and as text. */
#ifndef PROXY_ENDPOINT_H
#define PROXY_ENDPOINT_H

#include "channel/address.h"

struct endpoint {
	const char *text;
	bool is_path;
	struct sockaddr_un path;
	struct host host;
};

/* text is PORT on 127.0.0.1, HOST:PORT, or a path with a slash in it. It must outlive ret. */
MUST_CHECK bool endpoint_parse(const char *text, struct endpoint *ret, struct error *error);

/* Whether a look-up can be slow, and its answer can change. */
bool endpoint_is_name(const struct endpoint *endpoint);

MUST_CHECK enum lookup endpoint_look_up(const struct endpoint *endpoint, struct addresses **ret,
                                        struct error *error);

/* Of a client's connection. IPv4 is never mapped into IPv6. */
struct client_ends {
	struct address from, to;
};
struct client_ends client_ends_of(int client, const struct address *from);

/* Whether only this machine can reach it. */
bool address_is_local(const struct address *address);

struct address_text {
	char text[INET6_ADDRSTRLEN + sizeof "[]:65535"]; /* empty unless the address is IP */
};
struct address_text address_host_text(const struct address *address);
struct address_text address_text(const struct address *address); /* with the port */

#endif
