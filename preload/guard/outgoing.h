/* As much of one write as the guard looks at, in one piece. */
#ifndef PRELOAD_GUARD_OUTGOING_H
#define PRELOAD_GUARD_OUTGOING_H

#include <stddef.h>
#include <stdint.h>

/* The first byte of a TLS record that holds a handshake message. */
#define RECORD_HANDSHAKE 22

struct outgoing {
	size_t size;       /* of the whole write; never 0 */
	uint8_t head[600]; /* its first bytes: enough for any request to a proxy */
	size_t head_size;
	uint8_t tail[4]; /* its last bytes, after zeros if there are fewer */
};

#endif
