/*
 * All that a worker can ask of the keeper: a u32 question and its body, one at a time. Each answer
 * begins with a status. No question names a file, and no answer holds a private key.
 */
#ifndef DECORATOR_QUESTIONS_H
#define DECORATOR_QUESTIONS_H

#include <stdint.h>

#define QUESTION_MAX ((size_t)160 * 1024) /* a TLS 1.2 client signs its whole transcript */
#define CRL_CHUNK ((size_t)128 * 1024)

/* A source is the number by which a rule names a file or a directory. */
enum question {
	/* <- u64 generation, u32 mode, two ticket keys (newest first), u32 hosts matter */
	ASK_STATE,
	/*
	 * string host, or none for a server
	 * <- string file, u32 line, struct quorum, u32 require_client_cert, u32 debug,
	 *    bytes CA sources, bytes CRL sources (each a run of u32), bytes pins, and the
	 * narrowing: u32 min_version, bytes ciphers, bytes groups (these three are runs of strings)
	 */
	ASK_RULE,
	/* u32 source, u32 subject hash <- certificates */
	ASK_ANCHORS,
	/* u32 source, u32 offset <- u32 size, up to CRL_CHUNK of the CRLs' DER from the offset */
	ASK_CRLS,
	/*
	 * u32 role, string host, string identity, u32 strict about dates
	 * <- for each: u32 key, u32 source of its staple
	 */
	ASK_IDENTITIES,
	/* u32 key <- certificates */
	ASK_CHAIN,
	/* u32 key, u32 source <- u64 when to ask again, bytes OCSP response */
	ASK_STAPLE,
	/* u32 key, string digest, u32 PSS, bytes message <- bytes signature */
	ASK_SIGN,
	/* string host, u32 port, string pin to store if there is none <- string stored pin */
	ASK_PIN,
	/* string host <- fds: a socket to a new resolver */
	ASK_RESOLVER,
	/* u32 priority, string text; not answered */
	ASK_LOG,
	ASK_COUNT
};

#define NO_SOURCE UINT32_MAX

/* Stands for the host while hosts do not matter. Once they do, the status is AGAIN. */
#define ANY_HOST "any host"

/*
 * A resolver's socket carries the keeper's settings, and then the worker's look-ups:
 *	-> string anchors file, bytes name servers (a run of strings)
 *	-> string name
 *	<- status; string name, u32 TTL, string why it cannot be trusted, bytes for each TLSA record
 */
#define LOOKUP_MAX ((size_t)96 * 1024)

struct ticket_key {
	uint8_t name[16], cipher[32], mac[32];
};

#endif
