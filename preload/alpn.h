/* A list of application protocols, in the form that tlssep_options_t takes. */
#ifndef PRELOAD_ALPN_H
#define PRELOAD_ALPN_H

#include "preload/preload.h"

struct alpn {
	char text[TLSSEP_MAX_NAME_SIZE]; /* the protocols, joined by commas */
};

/* False if the protocol cannot be written in this form, or does not fit. */
MUST_CHECK bool alpn_add(struct alpn *alpn, const uint8_t *protocol, size_t size);

#endif
