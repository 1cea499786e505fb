/* What a live connection's trust rests on, kept so that worker/review.c can judge it again. */
#ifndef WORKER_TLS_GROUNDS_H
#define WORKER_TLS_GROUNDS_H

#include "decorator/worker/verify/lineage.h"

/* The identity of the policy's that a side has presented. A session carries it over. */
struct presented {
	uint32_t identity; /* as in struct offered_identity; 0 for none */
	uint64_t names;    /* from names_digest() */
};

struct grounds {
	struct lineage peer;
	struct presented own;
	uint64_t reviewed; /* the keeper's count of changes when these were last known to hold */
	int64_t doubted_since; /* when the identity was first seen to be withdrawn, or 0 */
};

/* Equal for certificates with the same subject and alternative names. 0 if memory has run out. */
uint64_t names_digest(const X509 *certificate);

#endif
