/*
 * Connects to the first of several addresses that answers, and never waits.
 *
 * An address that stays silent for a while gives way to the next. If all the others then fail, it
 * gets the rest of the time, since it may only have been slow.
 */
#ifndef CHANNEL_DIALER_H
#define CHANNEL_DIALER_H

#include "channel/address.h"

struct dialer {
	/* For the caller to read. The socket may be another one after each step. */
	int socket;
	int64_t wake;
	int cause; /* the errno value of the last failure */

	const struct addresses *addresses;
	size_t current;
	size_t first_silent; /* addresses->count if none has been silent */
	bool last_try;
	int64_t deadline;
};

enum dial {
	DIAL_CONNECTED, /* take the socket, which is non-blocking and has keep-alive on */
	DIAL_PENDING,   /* step again once the socket, unless it is -1, is writable, or at wake */
	DIAL_FAILED
};

/* The addresses, at least one, must outlive the dialer. To give up early, close its socket. */
struct dialer dialer_new(const struct addresses *addresses, int64_t deadline);
MUST_CHECK enum dial dialer_step(struct dialer *dialer);

#endif
