/* OpenSSL's ordinary allocations: wiping them, and noticing when one fails. */
#ifndef PKI_MEMORY_H
#define PKI_MEMORY_H

#include "channel/error.h"

/* Must come before OpenSSL's first allocation, and fails otherwise. */
MUST_CHECK bool memory_hook(void);

/* From now on, wipes each block that OpenSSL frees or moves. Its decoders leave keys in them. */
void memory_start_wiping(void);

/*
 * OpenSSL reports a failed allocation as damaged input. If one has failed in this thread since the
 * last call, this replaces *error with one that says so, and names the path. Returns false.
 */
bool memory_blame(const char *path, struct error *error);

#endif
