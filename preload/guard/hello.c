#include "preload/guard/hello.h"

#include "preload/guard/lock.h"
#include "preload/preload.h"

#include <dlfcn.h>
#include <string.h>

#define CLIENT_HELLO 1

/* Offsets in the first record: its header, the message's header, a version and the random bytes. */
enum { AT_MESSAGE = 5, AT_VERSION = 9, AT_RANDOM = 11, AFTER_RANDOM = 43 };

#define DTLS_HEADER_SIZE 13

#define HELLOS_MAX TLSSEP_MAX_CONNECTIONS

struct hello {
	uint8_t start[AFTER_RANDOM];
	const tlssep_desc_t *desc;
	struct socket_id socket;
};

/* A ring of our latest. A program may write one long after it got it, as asyncio does. */
static struct hello hellos[HELLOS_MAX];
static _Atomic uint64_t hellos_made;

static bool is_hello(const uint8_t *data, size_t size)
{
	if (size < AT_MESSAGE || data[0] != RECORD_HANDSHAKE || data[1] != 3)
		return false;
	/* A header may be written alone. Only a first record gives its version as TLS 1.0. */
	if (size < AT_RANDOM)
		return data[2] == 1;
	return data[2] <= 4 && data[AT_MESSAGE] == CLIENT_HELLO && data[AT_MESSAGE + 1] == 0 &&
	       data[AT_VERSION] == 3 && data[AT_VERSION + 1] <= 4;
}

bool hello_in_stream(const struct outgoing *outgoing)
{
	return is_hello(outgoing->head, outgoing->head_size);
}

static bool is_dtls_hello(const struct outgoing *outgoing)
{
	const uint8_t *data = outgoing->head;

	if (outgoing->size <= DTLS_HEADER_SIZE || data[0] != RECORD_HANDSHAKE || data[1] != 0xfe)
		return false;
	bool first_epoch = data[3] == 0 && data[4] == 0;
	return first_epoch && data[DTLS_HEADER_SIZE] == CLIENT_HELLO;
}

/* The first four bits give the kind of packet, and the next four bytes the version. */
static bool is_quic_initial(const struct outgoing *outgoing)
{
	const uint8_t *data = outgoing->head;

	if (outgoing->size < QUIC_INITIAL_MIN)
		return false;
	if (data[0] >> 4 == 0xc)
		return memcmp(data + 1, "\x00\x00\x00\x01", 4) == 0; /* RFC 9000 */
	if (data[0] >> 4 == 0xd)
		return memcmp(data + 1, "\x6b\x33\x43\xcf", 4) == 0; /* RFC 9369 */
	return false;
}

bool hello_in_datagram(const struct outgoing *outgoing)
{
	return is_dtls_hello(outgoing) || is_quic_initial(outgoing);
}

static uint64_t oldest_number(void)
{
	return hellos_made > HELLOS_MAX ? hellos_made - HELLOS_MAX : 0;
}

/* The second ClientHello of a handshake has the random bytes of the first, but other lengths. */
static bool matches(const struct hello *hello, const struct outgoing *outgoing)
{
	if (outgoing->head_size < AFTER_RANDOM)
		return memcmp(hello->start, outgoing->head, outgoing->head_size) == 0;
	return memcmp(hello->start + AT_RANDOM, outgoing->head + AT_RANDOM,
	              AFTER_RANDOM - AT_RANDOM) == 0;
}

bool hello_is_ours(const struct outgoing *outgoing, struct socket_id socket)
{
	bool ours = false;

	guard_lock();
	for (uint64_t after = hellos_made; !ours && after > oldest_number(); after--) {
		struct hello *hello = &hellos[(after - 1) % HELLOS_MAX];

		ours = matches(hello, outgoing);
		if (ours && hello->socket.inode == 0)
			hello->socket = socket;
	}
	guard_unlock();
	return ours;
}

uint64_t hello_next_number(void)
{
	return hellos_made;
}

struct socket_id hello_socket(const tlssep_desc_t *desc, uint64_t first_number)
{
	struct socket_id socket = { .fd = -1 };

	guard_lock();
	for (uint64_t number = MAX(first_number, oldest_number()); number < hellos_made; number++) {
		if (hellos[number % HELLOS_MAX].desc == desc) {
			socket = hellos[number % HELLOS_MAX].socket;
			break;
		}
	}
	guard_unlock();
	return socket;
}

static void remember(const tlssep_desc_t *desc, const uint8_t *data)
{
	struct hello hello = { .desc = desc, .socket = { .fd = -1 } };

	memcpy(hello.start, data, sizeof hello.start);
	guard_lock();
	hellos[hellos_made % HELLOS_MAX] = hello;
	hellos_made++;
	guard_unlock();
}

/* Our tunnels come through here, and so does a program that uses libtlssep by itself. */
HOOK tlssep_status_t tlssep_feed(tlssep_desc_t *desc, const void *in, int in_size, int *consumed,
                                 void *out, int out_size, int *produced)
{
	static __typeof__(tlssep_feed) *_Atomic real;

	if (!real)
		real = dlsym(RTLD_NEXT, "tlssep_feed");
	tlssep_status_t status = real(desc, in, in_size, consumed, out, out_size, produced);

	if (!produced || *produced < AFTER_RANDOM)
		return status;
	if (is_hello(out, (size_t)*produced))
		remember(desc, out);
	return status;
}
