/*
 * A context's signing sockets. Each belongs to one process, and carries one thread's question at a
 * time. A socket that has failed is replaced, and so is a decorator that is gone.
 */
#ifndef LIB_SIGNING_LINK_H
#define LIB_SIGNING_LINK_H

#include "lib/internal.h"

/* The context's link, which is made on first use; or NULL. */
struct signing_link *signing_link_of(struct context *context);

/* Accepts NULL. */
void signing_link_free(struct signing_link *link);

/* Sends, and waits for a successful answer. That comes with its buffer, and leaves at its body. */
MUST_CHECK bool signing_call(struct signing_link *link, const struct message *question,
                             struct message *answer);

#endif
