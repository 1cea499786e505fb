/*
 * The routes from a peer's certificate to an anchor, through the certificates that it has sent.
 * They follow names and key identifiers alone. Nothing here checks a signature or gives a verdict.
 */
#ifndef WORKER_VERIFY_ROUTES_H
#define WORKER_VERIFY_ROUTES_H

#include "decorator/pki/pem.h"

#define ROUTE_ANCHORS_MAX 48 /* that could have issued one of the peer's certificates */
#define ROUTE_NODES_MAX (CHAIN_MAX + ROUTE_ANCHORS_MAX)

/* The certificates are borrowed. The leaf is the first node, and the anchors are the last. */
struct routes {
	X509 *node[ROUTE_NODES_MAX];
	int count, first_anchor;
	bool may_end_anywhere;                   /* and not only at an anchor */
	bool dropped[ROUTE_NODES_MAX];           /* It can be part of no route. */
	bool issued[CHAIN_MAX][ROUTE_NODES_MAX]; /* The first may have been issued by the second. */
	int distance[ROUTE_NODES_MAX];           /* to the nearest end of a route */

	/* The route so far, as nodes. */
	int route[CHAIN_MAX + 1];
	int length;

	int wanted_length;
	int steps_left;
};

/* sent holds at most CHAIN_MAX certificates. anchors may be NULL. */
void routes_begin(struct routes *routes, X509 *leaf, const certificates *sent,
                  const certificates *anchors, bool may_end_anywhere);

/* Moves to the next route, the shortest first. Fails if none is left, or steps_left is 0. */
MUST_CHECK bool routes_next(struct routes *routes);

/* These rule out, from now on, the routes with a certificate, or with one step. */
void routes_drop(struct routes *routes, const X509 *certificate);
void routes_drop_step(struct routes *routes, const X509 *subject, const X509 *issuer);

#endif
