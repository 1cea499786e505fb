/* Choosing a client's target by the name and the protocol that it asked for. */
#ifndef PROXY_ROUTE_H
#define PROXY_ROUTE_H

#include "cli/proxy/target.h"

struct route {
	struct route *next;
	char name[sizeof "*." + TLSSEP_MAX_NAME_SIZE]; /* a pattern for host_match(), or "*" */
	char protocol[TLSSEP_MAX_NAME_SIZE];           /* empty for any */
	struct target *target;
};

/* Adds to a list. text is NAME[,PROTOCOL]=TARGET, and must outlive the list. */
MUST_CHECK bool route_add(struct route **routes, const char *text, struct error *error);

/* Adds the route of every client that no other takes. */
MUST_CHECK bool route_add_default(struct route **routes, const char *target, struct error *error);

/* Fails if a route names a protocol that is not in alpn, a list with commas or NULL. */
MUST_CHECK bool routes_check_protocols(const struct route *routes, const char *alpn,
                                       struct error *error);

/* The closest name wins, and then a route with a protocol. Either may be empty. May give NULL. */
struct target *route_choose(const struct route *routes, const char *name, const char *protocol);

#endif
