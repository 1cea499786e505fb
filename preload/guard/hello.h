/*
 * ClientHellos, seen where the program writes them. Those that came out of tlssep_feed() are a
 * decorator's, and are known by their random bytes. Any other is foreign: the policy would not
 * judge its handshake.
 */
#ifndef PRELOAD_GUARD_HELLO_H
#define PRELOAD_GUARD_HELLO_H

#include "preload/guard/outgoing.h"
#include "tlssep.h"

#include <stdbool.h>
#include <sys/types.h>

/* The inode number tells a socket from a later one with the same descriptor. 0: there is none. */
struct socket_id {
	int fd;
	ino_t inode;
};

#define QUIC_INITIAL_MIN 1200 /* bytes in a datagram that holds a ClientHello */

/* Whether a write of this size and first byte can be a ClientHello, in TLS, DTLS or QUIC. */
static inline bool hello_may_begin(uint8_t first, size_t size)
{
	if (first == RECORD_HANDSHAKE)
		return true;
	return size >= QUIC_INITIAL_MIN && first >= 0xc0 && first <= 0xdf;
}

/* Whether a write begins with a ClientHello. QUIC's is encrypted, and known by its packet. */
bool hello_in_stream(const struct outgoing *outgoing);
bool hello_in_datagram(const struct outgoing *outgoing);

/* Whether a ClientHello is a decorator's. If it is, notes the socket that it is written to. */
bool hello_is_ours(const struct outgoing *outgoing, struct socket_id socket);

/* The number that the next of our ClientHellos will have. */
uint64_t hello_next_number(void);

/* The socket that desc's ClientHello went to, if that has at least the given number. */
struct socket_id hello_socket(const tlssep_desc_t *desc, uint64_t first_number);

#endif
