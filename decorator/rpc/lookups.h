/*
 * All that passes on a resolver's socket. The keeper sends the settings, and hands the socket to a
 * worker. The worker then sends look-ups, which are answered in any order. An answer is a status
 * and, if that is OK, a lookup_answer.
 */
#ifndef DECORATOR_RPC_LOOKUPS_H
#define DECORATOR_RPC_LOOKUPS_H

#include "channel/codec.h"

#define LOOKUP_MAX ((size_t)96 * 1024)

struct resolver_settings {
	const char *anchors;    /* the path of the DNSSEC trust anchors */
	struct message servers; /* a run of strings; empty for the system's */
};
void code_resolver_settings(struct codec codec, struct resolver_settings *settings);

/* Asks for the TLSA records of a server. */
struct lookup {
	const char *host;
	uint32_t port;
};
void code_lookup(struct codec codec, struct lookup *lookup);

struct lookup_answer {
	struct lookup asked;
	const char *base;       /* whose records these are: the host, or the target of its alias */
	uint32_t ttl;           /* in seconds */
	const char *fault;      /* why the answer cannot be trusted, or NULL */
	struct message records; /* counted bytes for each one that DNSSEC has proved */
};
void code_lookup_answer(struct codec codec, struct lookup_answer *answer);

/* The name in DNS that holds a server's records. Empty if it would be too long to exist. */
struct tlsa_name {
	char text[254];
};
struct tlsa_name tlsa_name_of(const char *host, uint32_t port);

#endif
