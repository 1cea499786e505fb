/*
 * All that passes between the library and the keeper, for a program that does its own TLS.
 *
 * The library gets a signing socket by sending one end of it on the context socket, as for a lane,
 * with SIGNING_SOCKET after the version. It then asks one question at a time. The answer is a
 * status and, if that is OK, a body. Each question names its key in full, so a socket has no state.
 */
#ifndef CHANNEL_SIGNING_H
#define CHANNEL_SIGNING_H

#include "channel/codec.h"

#define SIGNING_SOCKET 1

/* Of a question or an answer. A TLS 1.2 client signs its whole transcript. */
#define SIGNING_MAX ((size_t)160 * 1024)

/* No status has these values, so a keeper that is handed both ends cannot talk to itself. */
enum signing_request {
	SIGNING_OPEN = 0x100, /* The answer is a key_description. */
	SIGNING_SIGN,         /* The answer is the signature, as bytes. */
};

struct key_name {
	bool client;
	const char *identity;      /* NULL for the default one */
	struct message public_key; /* a SubjectPublicKeyInfo; empty opens the current key */
};

struct signing_question {
	uint32_t request; /* an enum signing_request */
	struct key_name key;

	/* Only for SIGNING_SIGN. */
	const char *digest;
	bool pss;
	struct message message;
};
void code_signing_question(struct codec codec, struct signing_question *question);

struct key_description {
	struct message public_key;
	struct message chain; /* DER certificates end to end */
};
void code_key_description(struct codec codec, struct key_description *description);

#endif
