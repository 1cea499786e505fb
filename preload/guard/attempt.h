/* One handshake of a tunnel, as the guard against clear text (fallback.h) needs to know it. */
#ifndef PRELOAD_GUARD_ATTEMPT_H
#define PRELOAD_GUARD_ATTEMPT_H

#include "preload/guard/hello.h"
#include "tlssep.h"

/* All zeros until it has begun. */
struct attempt {
	bool begun, failed;
	char name[TLSSEP_MAX_NAME_SIZE];
	struct socket_id socket;
	uint64_t first_hello; /* no earlier ClientHello is this attempt's */
};

/* name is what the program calls the server, or NULL. fd is the socket, or -1 if it is unknown. */
void attempt_begin(struct attempt *attempt, const char *name, int fd);

/* Forbids clear text to the server. desc is the connection that was to do the handshake. */
void attempt_failed(struct attempt *attempt, const tlssep_desc_t *desc);

#endif
