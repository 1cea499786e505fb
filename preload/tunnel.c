/*
 * Between its calls the program waits on its own transport, so no call may leave anything behind
 * that the transport would not announce: ciphertext unsent after a success, or plaintext that the
 * program has no reason to ask for. Nor may we read past close_notify, for clear text may follow.
 */
#include "preload/tunnel.h"

#include <limits.h>
#include <string.h>

#define HEADER_SIZE ((size_t)5)
#define RECORD_MAX (HEADER_SIZE + 16384 + 2048)
#define BULK_RECORD_MIN ((size_t)1200) /* more than an alert with any usual padding */

#define BATCH ((size_t)192 * 1024)      /* ciphertext to a feed */
#define WRITE_BATCH ((size_t)64 * 1024) /* plaintext to a feed */
#define IN_SIZE (BATCH + HEADER_SIZE)
#define OUT_SIZE (2 * WRITE_BATCH)

bool alpn_add(struct alpn *alpn, const uint8_t *protocol, size_t size)
{
	size_t at = strlen(alpn->text);

	if (size == 0 || at + size + 2 > sizeof alpn->text || memchr(protocol, ',', size) ||
	    memchr(protocol, ' ', size) || memchr(protocol, '\0', size))
		return false;
	if (at > 0)
		alpn->text[at++] = ',';
	memcpy(alpn->text + at, protocol, size);
	alpn->text[at + size] = '\0';
	return true;
}

void tunnel_init(struct tunnel *tunnel, const struct adapter *adapter, void *owner)
{
	*tunnel = (struct tunnel){
		.adapter = adapter,
		.owner = owner,
		.push_lock = PTHREAD_MUTEX_INITIALIZER,
		.feed_lock = PTHREAD_MUTEX_INITIALIZER,
	};
}

/* A forked child may have closed our descriptors, and have its own under their numbers. */
static void close_if_ours(struct tunnel *tunnel)
{
	if (tunnel->process == getpid())
		tlssep_close(&tunnel->desc);
}

void tunnel_done(struct tunnel *tunnel)
{
	close_if_ours(tunnel);
	free(TAKE(tunnel->chain));
	free(TAKE(tunnel->in));
	free(TAKE(tunnel->out));
}

/* Passes on the result of a call to the library, and explains the first real failure. */
static tlssep_status_t told(struct tunnel *tunnel, tlssep_status_t status)
{
	bool ordinary = status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN ||
	                status == TLSSEP_STATUS_TRUNCATED || status == TLSSEP_STATUS_CLOSED;

	if (!ordinary && !tunnel->complained) {
		tunnel->complained = true;
		complain("%s", tlssep_detail());
	}
	return status;
}

static tlssep_status_t transport_failure(struct tunnel *tunnel, bool writing)
{
	if (errno != EAGAIN && errno != EINTR)
		return TLSSEP_STATUS_NETWORK;
	tunnel->wants_write = writing;
	return TLSSEP_STATUS_AGAIN;
}

/*
 * Hands the worker *size bytes, or TLSSEP_FEED_END, and queues what it has for the peer. AGAIN: it
 * needs plaintext to be read first, and has not taken the last *size bytes.
 */
static tlssep_status_t feed(struct tunnel *tunnel, const uint8_t *in, int *size)
{
	tlssep_status_t status;
	int consumed, produced;

	pthread_mutex_lock(&tunnel->feed_lock);
	do {
		status = tlssep_feed(&tunnel->desc, in, *size, &consumed,
		                     tunnel->out + tunnel->out_size,
		                     (int)(OUT_SIZE - tunnel->out_size), &produced);
		tunnel->out_size += (size_t)produced;
		in += consumed;
		*size -= consumed;
	} while (status == TLSSEP_STATUS_AGAIN && (consumed > 0 || produced > 0));
	pthread_mutex_unlock(&tunnel->feed_lock);
	return told(tunnel, status);
}

/* Queues what the worker has for the peer. */
static tlssep_status_t collect(struct tunnel *tunnel)
{
	tlssep_status_t status = feed(tunnel, tunnel->in, &(int){ 0 });

	return status == TLSSEP_STATUS_AGAIN ? TLSSEP_STATUS_OK : status;
}

/* Marks sent bytes of the queue as done, and gives the number left. */
static size_t advance_queue(struct tunnel *tunnel, size_t sent)
{
	pthread_mutex_lock(&tunnel->feed_lock);
	tunnel->out_at += sent;
	size_t left = tunnel->out_size - tunnel->out_at;
	if (left == 0)
		tunnel->out_at = tunnel->out_size = 0;
	pthread_mutex_unlock(&tunnel->feed_lock);
	return left;
}

/* Sends the queue. Once the tunnel is open, this needs the push lock. */
static tlssep_status_t push(struct tunnel *tunnel)
{
	for (size_t left = advance_queue(tunnel, 0); left > 0;) {
		ssize_t sent =
			tunnel->adapter->push(tunnel->owner, tunnel->out + tunnel->out_at, left);

		if (sent <= 0) {
			errno = sent == 0 ? EPIPE : errno;
			return transport_failure(tunnel, true);
		}
		left = advance_queue(tunnel, (size_t)sent);
	}
	return TLSSEP_STATUS_OK;
}

/* With its header. What is no record at all counts as a header, for the worker to refuse. */
static size_t record_size(const uint8_t *header)
{
	size_t size = HEADER_SIZE + (size_t)(header[3] << 8 | header[4]);

	return header[1] == 3 && size <= RECORD_MAX ? size : HEADER_SIZE;
}

/*
 * Takes in one record, and with it the bulk records that have begun to arrive, up to budget bytes.
 * A bulk record is not the last, so we read the next header with it, which tells whether more has
 * come. A small record may be the end, and must stay in the transport until it is asked for.
 */
static tlssep_status_t gather(struct tunnel *tunnel, size_t budget)
{
	if (tunnel->untold_errno) {
		errno = tunnel->untold_errno;
		tunnel->untold_errno = 0;
		return TLSSEP_STATUS_NETWORK;
	}
	for (bool drained = false;;) {
		size_t whole = tunnel->in_whole, held = tunnel->in_size - whole;
		size_t size = held < HEADER_SIZE ? HEADER_SIZE : record_size(tunnel->in + whole);
		bool bulk = size >= BULK_RECORD_MIN && tunnel->stage == STAGE_OPEN;

		if (whole > 0 && (!bulk || whole + size > budget || (drained && held < size)))
			return TLSSEP_STATUS_OK;
		if (held >= size) {
			tunnel->in_whole += size;
			continue;
		}
		size_t wanted = size - held + (bulk ? HEADER_SIZE : 0);
		ssize_t got =
			tunnel->adapter->pull(tunnel->owner, tunnel->in + tunnel->in_size, wanted);
		if (got <= 0 && whole > 0) {
			if (got < 0 && transport_failure(tunnel, false) == TLSSEP_STATUS_NETWORK)
				tunnel->untold_errno = errno;
			return TLSSEP_STATUS_OK;
		}
		if (got <= 0)
			return got < 0 ? transport_failure(tunnel, false) : TLSSEP_STATUS_TRUNCATED;
		tunnel->in_size += (size_t)got;
		drained = (size_t)got < wanted;
	}
}

/* Gives the worker more to read: what it could not finish before, or else new records. */
static tlssep_status_t pull(struct tunnel *tunnel, size_t budget)
{
	tlssep_status_t status = tunnel->unfinished ? TLSSEP_STATUS_OK : gather(tunnel, budget);

	if (status == TLSSEP_STATUS_TRUNCATED) {
		/* The worker must agree that the stream is over, or we would ask it for good. */
		status = tunnel->ended ? status
		                       : feed(tunnel, tunnel->in, &(int){ TLSSEP_FEED_END });
		tunnel->ended = true;
	} else if (status == TLSSEP_STATUS_OK) {
		int left = (int)tunnel->in_whole;

		status = feed(tunnel, tunnel->in, &left);
		size_t consumed = tunnel->in_whole - (size_t)left;
		tunnel->in_whole -= consumed;
		tunnel->in_size -= consumed;
		memmove(tunnel->in, tunnel->in + consumed, tunnel->in_size);
	} else {
		return status;
	}
	tunnel->unfinished = status == TLSSEP_STATUS_AGAIN;
	return tunnel->unfinished ? TLSSEP_STATUS_OK : status;
}

static void give_up(struct tunnel *tunnel, tlssep_status_t status)
{
	tunnel->stage = STAGE_FAILED;
	tunnel->failure = status;
	close_if_ours(tunnel);
}

void tunnel_refuse(struct tunnel *tunnel, const char *unsupported)
{
	complain_unsupported(unsupported);
	give_up(tunnel, TLSSEP_STATUS_INVALID);
}

void tunnel_start(struct tunnel *tunnel, tlssep_options_t options, int fd)
{
	char target[TARGET_SIZE];

	if (fd < 0)
		fd = peer_find_socket(tunnel->adapter->push, tunnel->owner);
	if (!peer_target(options.expected_name ?: options.server_name, fd, target)) {
		complain("the program gave no name or address to verify the server against");
		give_up(tunnel, TLSSEP_STATUS_NAME);
		return;
	}
	options.flags |= TLSSEP_NO_SOCKET;
	options.expected_name = target;
	options.server_name = options.server_name ?: "";

	tunnel->stage = STAGE_SHAKING;
	tunnel->process = getpid();
	tunnel->in = malloc(IN_SIZE);
	tunnel->out = malloc(OUT_SIZE);
	tlssep_status_t status = tunnel->in && tunnel->out
	                                 ? told(tunnel, process_start(&options, &tunnel->desc))
	                                 : TLSSEP_STATUS_LIMIT;
	status = status ?: collect(tunnel);
	if (status != TLSSEP_STATUS_OK)
		give_up(tunnel, status);
}

static bool fact_is(struct tunnel *tunnel, tlssep_info_t fact, const char *value)
{
	char text[TLSSEP_MAX_NAME_SIZE];

	return tlssep_info(&tunnel->desc, fact, text, sizeof text, NULL) == TLSSEP_STATUS_OK &&
	       strcmp(text, value) == 0;
}

static tlssep_status_t collect_facts(struct tunnel *tunnel)
{
	tlssep_desc_t *desc = &tunnel->desc;

	tunnel->tls13 = fact_is(tunnel, TLSSEP_INFO_VERSION, "TLSv1.3");
	tunnel->resumed = fact_is(tunnel, TLSSEP_INFO_RESUMED, "yes");
	tlssep_info(desc, TLSSEP_INFO_CIPHER, tunnel->suite, sizeof tunnel->suite, NULL);
	tlssep_info(desc, TLSSEP_INFO_ALPN, tunnel->protocol, sizeof tunnel->protocol, NULL);
	tlssep_info(desc, TLSSEP_INFO_PEER_CHAIN, NULL, 0, &tunnel->chain_size);
	tunnel->chain = malloc(tunnel->chain_size + 1);
	return told(tunnel, tlssep_info(desc, TLSSEP_INFO_PEER_CHAIN, tunnel->chain,
	                                tunnel->chain_size, NULL));
}

tlssep_status_t tunnel_reject_suite(const struct tunnel *tunnel)
{
	complain("the policy chose %s, which the program has ruled out", tunnel->suite);
	return TLSSEP_STATUS_PROTOCOL;
}

/* The program approves before our last flight leaves, which in TLS 1.3 holds our certificate. */
static tlssep_status_t shake(struct tunnel *tunnel)
{
	tlssep_status_t status;

	while ((status = told(tunnel, tlssep_handshake(&tunnel->desc))) == TLSSEP_STATUS_AGAIN)
		if ((status = push(tunnel) ?: pull(tunnel, 0)) != TLSSEP_STATUS_OK)
			return status;
	if (status == TLSSEP_STATUS_OK)
		return collect_facts(tunnel) ?: tunnel->adapter->approve(tunnel->owner);
	(void)push(tunnel); /* an alert */
	return status;
}

tlssep_status_t tunnel_handshake(struct tunnel *tunnel)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	if (tunnel->stage == STAGE_SHAKING) {
		status = shake(tunnel);
		if (status == TLSSEP_STATUS_OK)
			tunnel->stage = STAGE_APPROVED;
		else if (status != TLSSEP_STATUS_AGAIN && status != TLSSEP_STATUS_NETWORK)
			give_up(tunnel, status);
	}
	if (tunnel->stage == STAGE_APPROVED && (status = push(tunnel)) == TLSSEP_STATUS_OK)
		tunnel->stage = STAGE_OPEN;
	return tunnel->stage == STAGE_FAILED ? tunnel->failure : status;
}

tlssep_status_t tunnel_read(struct tunnel *tunnel, void *data, size_t size, unsigned flags,
                            size_t *ret_size)
{
	__typeof__(&tlssep_read) take = flags & READ_PEEK ? tlssep_peek : tlssep_read;
	int limit = (int)MIN(size, INT_MAX), got = 0;
	tlssep_status_t status;

	for (bool pulled = false;; pulled = true) {
		status = size > 0 ? told(tunnel, take(&tunnel->desc, data, limit, &got))
		                  : TLSSEP_STATUS_AGAIN;
		if (status != TLSSEP_STATUS_AGAIN)
			break;
		if (size == 0 || (pulled && !tunnel->unfinished && flags & READ_ONE_RECORD)) {
			tunnel->wants_write = false;
			errno = EAGAIN;
			break;
		}
		if ((status = pull(tunnel, MIN(size, BATCH))) != TLSSEP_STATUS_OK)
			break;
		/* The answer to a key update, say. A transport that is full must not stop us. */
		if (pthread_mutex_trylock(&tunnel->push_lock) == 0) {
			(void)push(tunnel);
			pthread_mutex_unlock(&tunnel->push_lock);
		}
	}
	*ret_size = (size_t)got;
	return status;
}

size_t tunnel_pending(struct tunnel *tunnel)
{
	int size;

	while (tlssep_peek(&tunnel->desc, NULL, INT_MAX, &size) == TLSSEP_STATUS_AGAIN &&
	       tunnel->unfinished && pull(tunnel, 0) == TLSSEP_STATUS_OK)
		continue;
	return (size_t)size;
}

tlssep_status_t tunnel_write(struct tunnel *tunnel, const void *data, size_t size, bool partial,
                             size_t *ret_size)
{
	tlssep_status_t status;

	*ret_size = 0;
	/* TLS inside TLS. Our socket leads to a proxy, and says nothing of the inner server. */
	if (peer_finding_socket()) {
		errno = EAGAIN;
		return transport_failure(tunnel, true);
	}
	pthread_mutex_lock(&tunnel->push_lock);
	while ((status = push(tunnel)) == TLSSEP_STATUS_OK && tunnel->accepted < size &&
	       !(partial && tunnel->accepted > 0)) {
		int taken;

		status = told(tunnel,
		              tlssep_write(&tunnel->desc, (const uint8_t *)data + tunnel->accepted,
		                           (int)MIN(size - tunnel->accepted, WRITE_BATCH), &taken));
		tunnel->accepted += (size_t)taken;
		if (status == TLSSEP_STATUS_OK || status == TLSSEP_STATUS_AGAIN)
			status = collect(tunnel);
		if (status != TLSSEP_STATUS_OK)
			break;
	}
	pthread_mutex_unlock(&tunnel->push_lock);
	if (status != TLSSEP_STATUS_OK)
		return status;
	/* GnuTLS lets a program repeat a write with no bytes at all. */
	*ret_size = size > 0 ? MIN(size, tunnel->accepted) : tunnel->accepted;
	tunnel->accepted -= *ret_size;
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tunnel_shutdown(struct tunnel *tunnel)
{
	/* This fails in a forked child, where the lock may be held for good. */
	tlssep_status_t status =
		tunnel->shut ? TLSSEP_STATUS_OK : told(tunnel, tlssep_shutdown(&tunnel->desc));

	if (status != TLSSEP_STATUS_OK)
		return status;
	tunnel->shut = true;
	pthread_mutex_lock(&tunnel->push_lock);
	status = collect(tunnel) ?: push(tunnel);
	pthread_mutex_unlock(&tunnel->push_lock);
	return status;
}
