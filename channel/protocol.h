/*
 * All that passes between the library and the decorator. docs/architecture.md has the picture.
 *
 * The context socket carries one greeting, and then requests for lanes:
 *	-> u32 version, string program, string profile
 *	<- status; u32 mode, u32 exempt from tlssep run
 *	-> u32 version; fds: the lane's socket
 * It also carries the requests for signing sockets that signing.h describes.
 *
 * A lane socket carries its set-up, and then the requests of requests.h:
 *	-> u32 slots; fds: the memory, the doorbell, and a pidfd where the kernel has them
 * The library ends a lane by shutting down its socket; the worker closes it once all is sent.
 * If a worker cannot start, or is lied to, it leaves a status on the socket and exits.
 */
#ifndef CHANNEL_PROTOCOL_H
#define CHANNEL_PROTOCOL_H

#include "channel/error.h"
#include "channel/ring.h"

#define PROTOCOL_VERSION 3
#define CONTEXT_FD 3 /* where a decorator that the library starts finds the context socket */
#define REQUEST_MAX ((size_t)8192)
#define REPLY_MAX (sizeof(struct error) + 32)

/*
 * The notification socket mirrors the two rings. It is readable while it holds a token: the worker
 * sends one byte when it ends a doze of the incoming ring, and the library takes one when it
 * begins the next. It is unwritable while it holds a plug: the library fills its small buffer
 * before it stalls on the outgoing ring, and the worker takes one plug when it ends the stall.
 */
#define PLUG_SIZE 1024

#define FACTS_MAX ((size_t)124 * 1024) /* above OpenSSL's limit on a peer's chain */
#define FED_MAX ((size_t)256 * 1024)
#define FACT_COUNT (TLSSEP_INFO_PEER_NAMES + 1)
#define MAPPING_UNIT 65536 /* the largest page size */

/*
 * The library asks for the end of a connection in its slot, and then rings the doorbell. Unlike a
 * request on the lane's socket, that can neither fail nor wait.
 */
enum {
	ENDING_SHUT_DOWN = 1 << 0, /* Send close_notify after what is in the outgoing ring. */
	ENDING_CLOSE = 1 << 1,     /* Send what is left, close the socket and free the slot. */
};

/* One connection's memory. The worker trusts nothing that it reads here. */
struct slot {
	struct ring_shared in, out;

	/* The library writes these, ending last. */
	_Atomic uint32_t ending;
	_Atomic uint32_t files;         /* how many REQUEST_FILEs come before that ending */
	_Atomic uint32_t close_timeout; /* or 0 for no limit */
	_Atomic uint32_t flushing; /* A flush is spinning, and the next write may come at once. */

	/* The worker writes these. */
	alignas(64) _Atomic uint64_t flushed; /* the position of out that has reached the socket */
	_Atomic uint32_t established;         /* set before the first publish of in */
	_Atomic uint32_t write_ended;         /* set after write_end */
	_Atomic uint32_t fed_taken;           /* of fed, for a library that gave up on the reply */
	struct error read_end;                /* valid once in has ended */
	struct error write_end;               /* a failure to send, or the result of closing */
	uint8_t facts[FACTS_MAX]; /* bytes for each tlssep_info_t in turn; none if it is absent */
	alignas(4096) uint8_t in_data[RING_SIZE];
	uint8_t out_data[RING_SIZE];
	uint8_t fed[FED_MAX]; /* ciphertext from tlssep_feed(), during one REQUEST_FEED */
};

/* Either side's first view of a slot's rings. */
static inline struct ring incoming_ring(struct slot *slot)
{
	return (struct ring){ .shared = &slot->in,
		              .data = slot->in_data,
		              .small_size = SMALL_IN_SIZE };
}

static inline struct ring outgoing_ring(struct slot *slot)
{
	return (struct ring){ .shared = &slot->out,
		              .data = slot->out_data,
		              .small_size = SMALL_OUT_SIZE };
}

#define SLOT_WORDS (TLSSEP_MAX_CONNECTIONS / 64)
#define BIT(index) ((uint64_t)1 << (index) % 64)

static inline unsigned pop_lowest_bit(uint64_t *bits)
{
	unsigned lowest = (unsigned)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return lowest;
}

/* Which words of the board's changed have news for one set, and whether it must be woken. */
struct set_bell {
	alignas(64) _Atomic uint32_t asleep;
	_Atomic uint64_t words[SLOT_WORDS / 64];
};

/* The start of a lane's memory. Its slots follow, and are mapped as they are needed. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps cache lines apart. */
struct board {
	/* A robust futex of the worker's: the kernel marks it when the worker dies. */
	_Atomic uint32_t life;
	/* The doorbell: set the slot's bit, then its word's bit, then ring if the worker sleeps. */
	alignas(64) _Atomic uint32_t asleep;
	_Atomic uint64_t called_words[SLOT_WORDS / 64];
	_Atomic uint64_t called[SLOT_WORDS];
	/* Set by the library before REQUEST_OPEN, and cleared by the worker when it has done. */
	alignas(64) _Atomic uint64_t busy[SLOT_WORDS];
	/* Set by a worker that turns a connection away, and if memory is what it lacks. */
	_Atomic uint64_t refused[SLOT_WORDS], out_of_memory[SLOT_WORDS];
	/* The doorbell in reverse: the worker sets the slot's bit here, and then tells its set. */
	alignas(64) _Atomic uint64_t changed[SLOT_WORDS];
	struct set_bell sets[TLSSEP_MAX_SETS];
};

_Static_assert(sizeof(struct board) <= MAPPING_UNIT, "the slots begin after the board");
_Static_assert(offsetof(struct slot, in_data) % MAPPING_UNIT == 0, "the rings are whole pages");

static inline off_t slot_offset(uint32_t index)
{
	return MAPPING_UNIT + (off_t)index * (off_t)sizeof(struct slot);
}

static inline const char *mode_name(tlssep_mode_t mode)
{
	if (mode == TLSSEP_MODE_SETUID)
		return "setuid";
	return mode == TLSSEP_MODE_SERVICE ? "service" : "same-user";
}

#endif
