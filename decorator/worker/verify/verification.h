/* What a handshake asks of its peer, and what it has found out so far. */
#ifndef WORKER_VERIFY_VERIFICATION_H
#define WORKER_VERIFY_VERIFICATION_H

#include "channel/host.h"
#include "decorator/rpc/questions.h"

#define EXPLANATION_MAX ((size_t)8192)

#define fail_untrusted(error, ...) fail(error, TLSSEP_STATUS_UNTRUSTED, __VA_ARGS__)

struct verification {
	/* What is asked. */
	enum role role; /* ours */
	struct trust trust;
	struct supplied *supplied; /* may be NULL */
	struct host host;          /* the server that a client expects */
	char *uri;                 /* NULL unless it expects this URI, whose host is then above */
	uint16_t server_port;      /* 0 if it is not known */
	char *expected_client;     /* may be NULL */
	bool admits_nameless;      /* TLSSEP_NAMELESS */

	/* What was looked up before the handshake. */
	struct tlsa *tlsa; /* NULL if there was nothing to look up */
	struct pin stored; /* the host's first-use key, or empty */
	bool first_use;    /* That method is listed, and the host is new to it. */

	/* What has been found. A session carries the last three over. */
	char *explanation;   /* NULL unless it was asked for */
	certificates *chain; /* the peer's, as far as it has been verified */
	char peer_name[TLSSEP_MAX_NAME_SIZE];
	unsigned methods; /* that passed */
	int64_t expires;  /* when the first thing that this rests on ends, in seconds since 1970 */
};

/* Adds a line to the explanation, if there is one. */
void explain(struct verification *verification, const char *format, ...) PRINTF(2, 3);

/*
 * A session is bound to the digests in the rule. If the keeper has answered from a source that has
 * changed since, the session would be bound to the wrong thing, so this makes it expire at once.
 */
void note_source_digest(struct verification *verification, const struct source_id *source,
                        const struct digest *used);

#endif
