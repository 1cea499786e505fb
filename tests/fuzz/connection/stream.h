/* The bytes that both ends send. Each byte depends on its position, so any loss or swap shows. */
#ifndef FUZZ_CONNECTION_STREAM_H
#define FUZZ_CONNECTION_STREAM_H

#include "../fuzz.h"

#define STREAM_PERIOD ((size_t)65521)
#define STREAM_PIECE_MAX ((size_t)1024 * 1024)

/* What one end has done and seen. */
struct tally {
	size_t sent, received;
	bool sent_clean_end, received_clean_end;
	bool closed;
};

/* The bytes from a position on. At least STREAM_PIECE_MAX of them follow. */
const uint8_t *stream_at(size_t position);

/* Counts received bytes, which must be the next of the stream. */
void stream_receive(struct tally *tally, const uint8_t *bytes, size_t size);

/* A pair of sockets that never block, and that hold far less than a ring. */
void small_socket_pair(int *ret_ours, int *ret_theirs);

#endif
