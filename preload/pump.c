/*
 * Between its calls, the program waits on its own transport. So we take a record from the transport
 * only when the program has asked for its data, or the program would wait for bytes that are
 * already here. We never read past close_notify either, because clear text may follow it.
 */
#include "preload/pump.h"

#include "channel/util.h"

#include <string.h>

#define HEADER_SIZE ((size_t)5)
#define RECORD_MAX (HEADER_SIZE + 16384 + 2048)
#define BULK_RECORD_MIN ((size_t)1200) /* more than an alert with any usual padding */

#define READ_BATCH ((size_t)192 * 1024) /* the most ciphertext in one feed */
#define IN_SIZE (READ_BATCH + HEADER_SIZE)
#define OUT_SIZE (2 * PUMP_WRITE_BATCH)

#define SILENCE_MS 900 /* A feed that gives AGAIN after this long has had no answer. */
#define SILENT_FEEDS_MAX 30

enum { HANDSHAKE_RECORD = 22, CLIENT_HELLO = 1, SERVER_HELLO = 2 };

bool pump_init(struct pump *pump, const struct transport *transport, void *owner)
{
	*pump = (struct pump){
		.transport = transport,
		.owner = owner,
		.in = malloc(IN_SIZE),
		.unfinished = true, /* The decorator speaks first. */
		.feed_lock = PTHREAD_MUTEX_INITIALIZER,
		.out = malloc(OUT_SIZE),
	};
	return pump->in && pump->out;
}

void pump_done(struct pump *pump)
{
	free(TAKE(pump->in));
	free(TAKE(pump->out));
}

tlssep_status_t pump_report(struct pump *pump, tlssep_status_t status)
{
	bool ordinary = status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN ||
	                status == TLSSEP_STATUS_TRUNCATED || status == TLSSEP_STATUS_CLOSED;

	if (!ordinary && !pump->complained) {
		pump->complained = true;
		complain("%s", tlssep_detail());
	}
	return status;
}

tlssep_status_t pump_again(struct pump *pump, bool writing)
{
	pump->wants_write = writing;
	errno = EAGAIN;
	return TLSSEP_STATUS_AGAIN;
}

static bool is_transient(int error)
{
	return error == EAGAIN || error == EINTR;
}

static tlssep_status_t transport_failure(struct pump *pump, bool writing)
{
	if (!is_transient(errno))
		return TLSSEP_STATUS_NETWORK;
	pump->wants_write = writing;
	return TLSSEP_STATUS_AGAIN;
}

/* If the record begins with a hello of this type, keeps its random bytes. A later hello wins. */
static void note_random(const uint8_t *record, size_t size, uint8_t type, struct hello_random *ret)
{
	/* A hello has a type, three bytes of length and two of version before its random bytes. */
	const size_t random_at = HEADER_SIZE + 6;

	if (size < random_at + sizeof ret->bytes || record[0] != HANDSHAKE_RECORD)
		return;
	const uint8_t *hello = record + HEADER_SIZE;
	if (hello[0] != type || hello[1] != 0 || hello[4] != 3 || hello[5] != 3)
		return;
	memcpy(ret->bytes, record + random_at, sizeof ret->bytes);
	ret->seen = true;
}

/*
 * Waits out a worker that does not answer. The program would otherwise take its write for done, and
 * wait for a reply to bytes that we have not collected.
 */
static tlssep_status_t feed_patiently(struct pump *pump, const uint8_t *in, int size, int *consumed,
                                      int *produced)
{
	uint8_t *out = pump->out + pump->out_size;
	int room = (int)(OUT_SIZE - pump->out_size);

	for (int tries = 0; tries < SILENT_FEEDS_MAX; tries++) {
		int64_t began = now_ms();
		tlssep_status_t status =
			tlssep_feed(&pump->desc, in, size, consumed, out, room, produced);

		if (status != TLSSEP_STATUS_AGAIN || *consumed > 0 || *produced > 0 ||
		    now_ms() - began < SILENCE_MS)
			return status;
	}
	return TLSSEP_STATUS_TIMEOUT;
}

/*
 * Hands the decorator size bytes of the input buffer, or TLSSEP_FEED_END, and queues what it has
 * for the peer. AGAIN means that it can do no more for now: the program must read some plaintext
 * first, or the handshake is waiting for a DNS look-up or a slow key.
 */
static tlssep_status_t feed(struct pump *pump, int size, size_t *ret_consumed)
{
	const uint8_t *in = pump->in;
	tlssep_status_t status;
	int consumed, produced;

	pthread_mutex_lock(&pump->feed_lock);
	do {
		uint8_t *out = pump->out + pump->out_size;

		status = feed_patiently(pump, in, size, &consumed, &produced);
		if (!pump->established)
			note_random(out, (size_t)produced, CLIENT_HELLO, &pump->client_random);
		pump->out_size += (size_t)produced;
		in += consumed;
		size -= consumed;
	} while (status == TLSSEP_STATUS_AGAIN && (consumed > 0 || produced > 0));
	pthread_mutex_unlock(&pump->feed_lock);
	*ret_consumed = (size_t)(in - pump->in);
	return pump_report(pump, status);
}

tlssep_status_t pump_collect(struct pump *pump)
{
	size_t consumed;
	tlssep_status_t status = feed(pump, 0, &consumed);

	return status == TLSSEP_STATUS_AGAIN ? TLSSEP_STATUS_OK : status;
}

/* Takes the bytes that were sent off the queue, and gives the number left. */
static size_t advance_queue(struct pump *pump, size_t sent)
{
	pthread_mutex_lock(&pump->feed_lock);
	pump->out_at += sent;
	size_t left = pump->out_size - pump->out_at;
	if (left == 0) {
		pump->out_at = 0;
		pump->out_size = 0;
	}
	pthread_mutex_unlock(&pump->feed_lock);
	return left;
}

tlssep_status_t pump_push(struct pump *pump)
{
	size_t left = advance_queue(pump, 0);

	if (left > 0 && pump->first_byte_sent) {
		pump->first_byte_sent = false;
		left = advance_queue(pump, 1);
	}
	while (left > 0) {
		ssize_t sent = pump->transport->push(pump->owner, pump->out + pump->out_at, left);

		if (sent == 0)
			errno = EPIPE;
		if (sent <= 0)
			return transport_failure(pump, true);
		left = advance_queue(pump, (size_t)sent);
	}
	return TLSSEP_STATUS_OK;
}

/*
 * The size of the first incomplete record, with its header. Until the header is complete, and if it
 * is not that of a TLS record, this is the size of a header. The decorator will refuse the latter.
 */
static size_t next_record_size(const struct pump *pump)
{
	const uint8_t *header = pump->in + pump->in_whole;

	if (pump->in_size - pump->in_whole < HEADER_SIZE || header[1] != 3)
		return HEADER_SIZE;
	size_t size = HEADER_SIZE + (size_t)(header[3] << 8 | header[4]);
	return size <= RECORD_MAX ? size : HEADER_SIZE;
}

/* The result of gather() when the transport has given 0 or -1. */
static tlssep_status_t stop_gathering(struct pump *pump, ssize_t got)
{
	if (pump->in_whole > 0) {
		/* A socket reports a reset only once, so we must remember it. */
		if (got < 0 && !is_transient(errno))
			pump->held_errno = errno;
		return TLSSEP_STATUS_OK;
	}
	if (got == 0)
		return TLSSEP_STATUS_TRUNCATED;
	return transport_failure(pump, false);
}

/*
 * Takes in one record, and with it the bulk records that have begun to arrive, up to budget bytes.
 * A bulk record is too large to be close_notify, so it is safe to read the next header with it, and
 * that tells whether more has come. A small record stays in the transport until it is asked for.
 */
static tlssep_status_t gather(struct pump *pump, size_t budget)
{
	bool drained = false; /* The transport gave less than we asked for. */

	if (pump->held_errno) {
		errno = pump->held_errno;
		pump->held_errno = 0;
		return TLSSEP_STATUS_NETWORK;
	}
	for (;;) {
		size_t size = next_record_size(pump);
		size_t held = pump->in_size - pump->in_whole;
		bool bulk = size >= BULK_RECORD_MIN && pump->established;
		bool fits = pump->in_whole + size <= budget;
		bool would_wait = drained && held < size;

		if (pump->in_whole > 0 && (!bulk || !fits || would_wait))
			return TLSSEP_STATUS_OK;
		if (held >= size) {
			pump->in_whole += size;
			continue;
		}
		size_t wanted = size - held + (bulk ? HEADER_SIZE : 0);
		ssize_t got = pump->transport->pull(pump->owner, pump->in + pump->in_size, wanted);
		if (got <= 0)
			return stop_gathering(pump, got);
		pump->in_size += (size_t)got;
		drained = (size_t)got < wanted;
	}
}

static tlssep_status_t feed_records(struct pump *pump)
{
	size_t consumed;

	if (!pump->established)
		note_random(pump->in, pump->in_whole, SERVER_HELLO, &pump->server_random);
	tlssep_status_t status = feed(pump, (int)pump->in_whole, &consumed);
	pump->in_whole -= consumed;
	pump->in_size -= consumed;
	memmove(pump->in, pump->in + consumed, pump->in_size);
	return status;
}

/* The decorator says whether the end was clean. If it is still asking for more, it was not. */
static tlssep_status_t feed_end(struct pump *pump)
{
	size_t consumed;

	if (pump->ended)
		return TLSSEP_STATUS_TRUNCATED;
	pump->ended = true;
	return feed(pump, TLSSEP_FEED_END, &consumed);
}

tlssep_status_t pump_pull(struct pump *pump, size_t budget)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	if (!pump->unfinished)
		status = gather(pump, MIN(budget, READ_BATCH));
	if (status == TLSSEP_STATUS_OK)
		status = feed_records(pump);
	else if (status == TLSSEP_STATUS_TRUNCATED)
		status = feed_end(pump);
	else
		return status;
	pump->unfinished = status == TLSSEP_STATUS_AGAIN;
	return pump->unfinished ? TLSSEP_STATUS_OK : status;
}
