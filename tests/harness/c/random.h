/* Seeded random numbers, and bytes to send. */
#ifndef SUPPORT_RANDOM_H
#define SUPPORT_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* A number from 0 to bound - 1. The state starts as the seed. */
int random_below(uint64_t *state, int bound);

/* A size from 1 to 2^bits, with every magnitude equally likely. */
int random_size(uint64_t *state, int bits);

void random_fill(uint64_t *state, void *buf, size_t size);

/* The same random bytes on every call: far more than the rings and sockets on a path can hold. */
enum { PAYLOAD_SIZE = 8 << 20 };
const char *payload(void);

#endif
