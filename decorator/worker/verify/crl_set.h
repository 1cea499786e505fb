/* The CRLs that a chain is held against: those of the policy, or those of the program. */
#ifndef WORKER_VERIFY_CRL_SET_H
#define WORKER_VERIFY_CRL_SET_H

#include "decorator/worker/verify/crl_index.h"
#include "decorator/worker/verify/verification.h"

/* It holds a reference to each index, so it stays valid while its handshake waits. */
struct crl_set {
	struct crl_index **indexes;
	size_t count;
};

#define AUTO_CRL_SET __attribute__((cleanup(crl_set_clear))) struct crl_set
void crl_set_clear(struct crl_set *set);

/* May wait for the keeper. *ret_used differs from the source's digest if that has changed since. */
MUST_CHECK bool crl_set_add_source(struct crl_set *set, struct source_id source,
                                   struct digest *ret_used, struct error *error);

/* These add nothing if there are no CRLs. The first may wait for the keeper. */
MUST_CHECK bool crl_set_add_policy(struct crl_set *set, struct verification *verification,
                                   struct error *error);
MUST_CHECK bool crl_set_add_program(struct crl_set *set, const struct verification *verification,
                                    struct error *error);

/* A place in a set. Begin with { set }, and the rest zero. */
struct crl_cursor {
	const struct crl_set *set;
	size_t index, list;
};

/* Returns the next CRL of the set, or NULL after the last. */
struct indexed_crl *crl_next(struct crl_cursor *cursor);

#endif
