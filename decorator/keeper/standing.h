/* Whether the policy still grants an identity that a live connection has used. */
#ifndef KEEPER_STANDING_H
#define KEEPER_STANDING_H

#include "decorator/process/caller.h"
#include "decorator/rpc/questions.h"

/* Fails if it cannot tell, as for a faulty stanza. It reads no key, so a faulty one is no matter.
 */
MUST_CHECK bool standing_of(const struct caller *caller, const struct standing_question *question,
                            enum standing *ret, struct error *error);

#endif
