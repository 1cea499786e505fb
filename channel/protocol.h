/*
 * All that passes between the library and the decorator. docs/architecture.md has the picture.
 *
 * The context socket carries one greeting, and then requests for lanes:
 *	-> u32 version, string program, string profile
 *	<- status; u32 mode, u32 exempt from tlssep run
 *	-> u32 version; fds: the lane's socket
 *
 * A lane socket carries its set-up, and then the requests below, as u32 request, u32 slot, body:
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
#define REPLY_MAX (sizeof(struct error) + 16)

enum request {
	/*
	 * u32 flags, u32 timeout, strings expected_name, server_name, alpn, identity and pins, and
	 * a u32 size for each enum supply, whose bytes lie end to end in the slot's out_data;
	 * fds: the network socket and the notification socket
	 */
	REQUEST_OPEN,
	REQUEST_FILE,     /* u64 offset, u64 length; fds: the file */
	REQUEST_SHUTDOWN, /* nothing */
	REQUEST_CLOSE,    /* u32 timeout or 0, u32 with close_notify; frees the slot when done */
	REQUEST_SYNC,  /* u32 bytes in the slot's fed <- status; u32 enum sync, u32 bytes taken */
	REQUEST_CHECK, /* string identity; the slot is unused <- status */
	REQUEST_RELAY, /* u32 detached; fds: the plain socket; frees the slot when it is done */
	REQUEST_COUNT
};

enum supply { SUPPLY_CA, SUPPLY_CRL, SUPPLY_CERTIFICATE, SUPPLY_KEY, SUPPLY_COUNT };
enum sync { SYNC_FINISHED, SYNC_UNFINISHED, SYNC_LOOKING_UP };

/*
 * The notification socket mirrors the two rings. It is readable while it holds a token: the worker
 * sends one byte when it ends a doze of the incoming ring, and the library takes one when it
 * begins the next. It is unwritable while it holds a plug: the library fills its small buffer
 * before it stalls on the outgoing ring, and the worker takes one plug when it ends the stall.
 */
#define PLUG_SIZE 1024

#define FACTS_MAX ((size_t)124 * 1024) /* above OpenSSL's limit on a peer's chain */
#define FED_MAX ((size_t)256 * 1024)
#define FACT_COUNT (TLSSEP_INFO_PEER_SERIAL + 1)
#define MAPPING_UNIT 65536 /* the largest page size */

/* One connection's memory. The worker writes all but the rings and fed, and reads none back. */
struct slot {
	struct ring_shared in, out;
	_Atomic uint64_t flushed; /* the position of out that has reached the socket */
	_Atomic uint32_t
		established; /* set before the first publish of in, which ends the handshake */
	_Atomic uint32_t write_ended; /* set after write_end */
	struct error read_end;        /* valid once in has ended */
	struct error write_end;       /* a failure to send, or the result of closing */
	uint8_t facts[FACTS_MAX]; /* bytes for each tlssep_info_t in turn; none if it is absent */
	alignas(4096) uint8_t in_data[RING_SIZE];
	uint8_t out_data[RING_SIZE];
	uint8_t fed[FED_MAX]; /* ciphertext from tlssep_feed(), during one REQUEST_SYNC */
};

#define SLOT_WORDS (TLSSEP_MAX_CONNECTIONS / 64)
#define BIT(index) ((uint64_t)1 << (index) % 64)

/* The start of a lane's memory. Its slots follow, and are mapped as they are needed. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps cache lines apart. */
struct board {
	/* A robust futex of the worker's: the kernel marks it when the worker dies. */
	_Atomic uint32_t life;
	/* The doorbell: set the slot's bit, then its word's bit, then ring if the worker sleeps. */
	alignas(64) _Atomic uint32_t asleep;
	_Atomic uint64_t called_words[SLOT_WORDS / 64];
	_Atomic uint64_t called[SLOT_WORDS];
	/* Set by the library before REQUEST_OPEN, cleared by the worker after REQUEST_CLOSE. */
	alignas(64) _Atomic uint64_t busy[SLOT_WORDS];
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
