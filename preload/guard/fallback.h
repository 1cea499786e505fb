/*
 * Many clients answer a failed handshake by going on in clear text, on the same connection or on a
 * new one. So a failure bars its socket, and for some seconds the process may speak only TLS to
 * that server, at any of its addresses and through any proxy.
 */
#ifndef PRELOAD_GUARD_FALLBACK_H
#define PRELOAD_GUARD_FALLBACK_H

#include "preload/guard/outgoing.h"
#include "preload/guard/route.h"

/* Notes that a ClientHello is about to be written to a socket. NULL if it is no socket. */
struct route *fallback_begin_tls(int fd);

/*
 * Acts on a failed handshake. name is the server's name, or empty. route is that of fd, or NULL if
 * the socket is not known. errno may change.
 */
void fallback_forbid(const char *name, int fd, struct route *route);

/* Follows a write to a socket whose route is not settled. False: the write must fail. */
MUST_CHECK bool fallback_permits(int fd, struct route *route, const struct outgoing *outgoing);

#endif
