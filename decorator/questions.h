/*
 * All that a worker can ask of the keeper: a u32 question and its body, one at a time. Each answer
 * begins with a status. No question names a file, and no answer holds a private key.
 */
#ifndef DECORATOR_QUESTIONS_H
#define DECORATOR_QUESTIONS_H

#include <stdint.h>

#define QUESTION_MAX ((size_t)160 * 1024) /* a TLS 1.2 client signs its whole transcript */
#define CHAIN_MAX 16
#define CHAIN_MAX_BYTES ((size_t)64 * 1024)

enum question {
	/* <- u64 generation, u32 mode, the ticket key, the one before it */
	ASK_STATE,
	/*
	 * string host, or none for a server
	 * <- u32 methods, u32 enough, u32 require_client_cert, bytes sources (each a u32),
	 *    the narrowing (u32 min_version, bytes ciphers, bytes groups; each a run of strings)
	 */
	ASK_RULE,
	/* u32 source, u32 subject hash <- certificates */
	ASK_ANCHORS,
	/* u32 role, string host, string identity, u32 strict about dates <- u32 keys */
	ASK_IDENTITIES,
	/* u32 key <- certificates */
	ASK_CHAIN,
	/* u32 key, string digest, u32 PSS, bytes message <- bytes signature */
	ASK_SIGN,
	/* u32 priority, string text; not answered */
	ASK_LOG,
	ASK_COUNT
};

struct ticket_key {
	uint8_t name[16], cipher[32], mac[32];
};

#endif
