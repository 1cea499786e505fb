/*
 * What the keeper says now about the grounds of live connections. Each question is asked once in a
 * pass of review.c, however many connections share it, and one is asked at a time.
 */
#ifndef WORKER_RULINGS_H
#define WORKER_RULINGS_H

#include "decorator/worker/tls/tls.h"

/* All zeros is a ruling that cuts nothing. */
struct ruling {
	bool ask_again; /* Something failed that may pass with no change to any file. */

	struct crl_set crls; /* those that could be read; valid until the next call */

	enum standing standing;
	struct presented successors[IDENTITIES_MAX]; /* for STANDING_REPLACED */
	size_t successor_count;
};

/* These return false if they have had to ask. Call again once rulings_continue() returns true. */
MUST_CHECK bool ruling_on_crls(const struct tls *tls, struct ruling *ret);
MUST_CHECK bool ruling_on_identity(const struct tls *tls, struct ruling *ret);

/* Takes up an answer that has come. Returns whether no question is left open. */
MUST_CHECK bool rulings_continue(void);

/* Whether a question is open, and there is nothing to do until the keeper answers. */
bool rulings_waiting(void);

/* When rulings_continue() will give up on the open question, or NEVER. */
int64_t rulings_deadline(void);

/* Ends a pass. No question may be open. */
void rulings_forget(void);

#endif
