/*
 * The names that this process has asked the resolver for, and the addresses that it got. Only the
 * question is kept: the target of a CNAME and the answer to a reverse look-up come from the
 * network.
 */
#ifndef PRELOAD_GUARD_NAMES_H
#define PRELOAD_GUARD_NAMES_H

#include "preload/guard/endpoint.h"

/* The name that led to an address, or else host itself. False if several names led to it. */
MUST_CHECK bool names_find(const char *host, char ret[static TLSSEP_MAX_NAME_SIZE]);

/* Whether two hosts are equal, are a name and its address, or are two addresses of one name. */
bool names_same_host(const char *one, const char *other);

#endif
