/* Which user of this machine a client is, by the kernel's word. */
#ifndef PROXY_OWNER_H
#define PROXY_OWNER_H

#include "cli/proxy/endpoint.h"

/* Ask as soon as the client is accepted: a TCP socket has no owner once it has been closed. */
MUST_CHECK bool find_owner(int client, const struct client_ends *ends, uid_t *ret,
                           struct error *error);

#endif
