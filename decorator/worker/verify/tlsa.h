/* DANE: waiting for TLSA records from the resolver. */
#ifndef WORKER_VERIFY_TLSA_H
#define WORKER_VERIFY_TLSA_H

#include "decorator/worker/verify/verification.h"

/* One answer, which the cache and any number of handshakes share. */
struct tlsa {
	unsigned references;
	int64_t expires;
	struct host base; /* whose records they are: the host, or the target of its alias */
	SSL *records;     /* NULL if none is usable. OpenSSL keeps them only in an SSL. */
	bool needs_anchors;
	struct error fault; /* OK unless the answer cannot be trusted */
};

void tlsa_release(struct tlsa *tlsa);

/*
 * In a task, fills in verification->tlsa if the policy lists dane. If the answer is late, this
 * still succeeds, and the tlsa has a fault.
 */
MUST_CHECK bool tlsa_look_up(struct verification *verification, struct error *error);

#endif
