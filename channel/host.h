/* Host names and IP addresses, as people type them or cut them from a URL. */
#ifndef CHANNEL_HOST_H
#define CHANNEL_HOST_H

#include "channel/error.h"

#include <net/if.h>

struct host {
	char name[TLSSEP_MAX_NAME_SIZE]; /* lower case with no final dot, or the address's text */
	uint8_t address[16];
	size_t address_size;    /* 4 or 16; 0 for a name */
	char zone[IF_NAMESIZE]; /* of an IPv6 address, or empty */
	uint16_t port;          /* 0 if none was given */
	bool rooted;            /* there was a final dot */
};

MUST_CHECK bool host_parse(const char *untrusted, struct host *ret, struct error *error);

/* Whether the text begins with a scheme and "://". A web address is a mistake, and does not count.
 */
bool is_uri(const char *untrusted);

/* Checks such a URI, and finds the host in it. */
MUST_CHECK bool host_parse_uri(const char *untrusted, struct host *ret, struct error *error);

enum match { MATCH_NONE, MATCH_WILDCARD, MATCH_EXACT };

/* Compares two names in plain form. The pattern may begin with "*.", which stands for one label. */
enum match host_match(const char *pattern, const char *name);

#endif
