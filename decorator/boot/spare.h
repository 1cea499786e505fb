/*
 * The service keeps one spare: a decorator that has started OpenSSL and waits for a caller. Each
 * comes from an exec of its own, and serves one caller. It reads the policy only once it has one.
 *
 * The spare has a link to the listener on CONTEXT_FD, and sends one byte there when it is ready.
 * The listener answers with an order when a caller is waiting. The spare accepts that caller, whose
 * socket takes the place of the link, so the listener sees the link close.
 */
#ifndef DECORATOR_BOOT_SPARE_H
#define DECORATOR_BOOT_SPARE_H

#include <stdint.h>
#include <sys/types.h>

struct spare_order {
	int listener, accounts; /* the service's socket, and the file that counts processes */
	uint32_t account, user_limit;
};

/* In the listener */

/* Starts a spare if one is due. Returns the time at which to call it again, or NEVER. */
int64_t spare_tend(const char *bound_profile);

/* The link, or -1. Call spare_hear() when it is readable. */
int spare_link(void);
void spare_hear(void);

/* Waits until the spare has acted on the order, and returns its id; or 0 if none is ready. */
pid_t spare_give(const struct spare_order *order);

/* In the spare */

/* Call this before OpenSSL reads its configuration. */
void spare_begin(void);

/* Exits if the listener has gone, or if what the spare has prepared may be out of date. */
struct spare_order spare_await_order(void);

#endif
