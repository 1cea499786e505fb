/* A call that succeeds leaves no ciphertext unsent, since the program may not call again. */
#include "preload/transfer.h"

#include <limits.h>

static tlssep_status_t take_plaintext(struct pump *pump, void *data, size_t size, unsigned flags,
                                      size_t *ret_size)
{
	int limit = (int)MIN(size, INT_MAX);
	int got = 0;
	tlssep_status_t status;

	if (flags & READ_PEEK)
		status = tlssep_peek(&pump->desc, data, limit, &got);
	else
		status = tlssep_read(&pump->desc, data, limit, &got);
	*ret_size = (size_t)got;
	return pump_report(pump, status);
}

/* Sends what a read has caused, such as the answer to a key update. A failure must not stop it. */
static void push_answers(struct tunnel *tunnel)
{
	if (pthread_mutex_trylock(&tunnel->push_lock) != 0)
		return;
	(void)pump_push(&tunnel->pump);
	pthread_mutex_unlock(&tunnel->push_lock);
}

tlssep_status_t tunnel_read(struct tunnel *tunnel, void *data, size_t size, unsigned flags,
                            size_t *ret_size)
{
	struct pump *pump = &tunnel->pump;
	bool pulled = false;

	for (;;) {
		tlssep_status_t status = take_plaintext(pump, data, size, flags, ret_size);

		if (*ret_size > 0)
			tunnel->carried_data = true;
		/* In TLS 1.3, a server refuses a client's certificate only after the handshake. */
		if (status == TLSSEP_STATUS_REFUSED)
			attempt_failed(&tunnel->attempt, &pump->desc);
		if (status != TLSSEP_STATUS_AGAIN)
			return status;
		if (pulled && !pump->unfinished && (flags & READ_ONE_RECORD))
			return pump_again(pump, false);
		status = pump_pull(pump, size);
		if (status != TLSSEP_STATUS_OK)
			return status;
		pulled = true;
		push_answers(tunnel);
	}
}

size_t tunnel_pending(struct tunnel *tunnel)
{
	struct pump *pump = &tunnel->pump;
	int size = 0;

	/* Records that we have taken from the transport count too, so have them decrypted. */
	while (tlssep_peek(&pump->desc, NULL, INT_MAX, &size) == TLSSEP_STATUS_AGAIN) {
		if (!pump->unfinished || pump_pull(pump, 0) != TLSSEP_STATUS_OK)
			break;
	}
	return (size_t)size;
}

/* Has the decorator encrypt the next batch of the data, and queues the records. */
static tlssep_status_t encrypt_batch(struct tunnel *tunnel, const uint8_t *data, size_t size)
{
	struct pump *pump = &tunnel->pump;
	int batch = (int)MIN(size - tunnel->accepted, PUMP_WRITE_BATCH);
	int taken = 0;
	tlssep_status_t status = tlssep_write(&pump->desc, data + tunnel->accepted, batch, &taken);

	tunnel->accepted += (size_t)taken;
	tunnel->carried_data = true;
	if (status != TLSSEP_STATUS_OK && status != TLSSEP_STATUS_AGAIN)
		return pump_report(pump, status);
	return pump_collect(pump);
}

static tlssep_status_t send_batches(struct tunnel *tunnel, const void *data, size_t size,
                                    bool partial)
{
	for (;;) {
		tlssep_status_t status = pump_push(&tunnel->pump);
		bool enough = tunnel->accepted >= size || (partial && tunnel->accepted > 0);

		if (status != TLSSEP_STATUS_OK || enough)
			return status;
		status = encrypt_batch(tunnel, data, size);
		if (status != TLSSEP_STATUS_OK)
			return status;
	}
}

tlssep_status_t tunnel_write(struct tunnel *tunnel, const void *data, size_t size, bool partial,
                             size_t *ret_size)
{
	*ret_size = 0;
	/* This is TLS inside TLS. Our socket leads to a proxy, not to the inner server. */
	if (size == 0 && peer_finding_socket())
		return pump_again(&tunnel->pump, true);

	pthread_mutex_lock(&tunnel->push_lock);
	tlssep_status_t status = send_batches(tunnel, data, size, partial);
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
	struct pump *pump = &tunnel->pump;
	tlssep_status_t status;

	/* This comes first because it fails in a forked child, where the lock may never be free. */
	if (!tunnel->shut) {
		status = pump_report(pump, tlssep_shutdown(&pump->desc));
		if (status != TLSSEP_STATUS_OK)
			return status;
		tunnel->shut = true;
	}
	pthread_mutex_lock(&tunnel->push_lock);
	status = pump_collect(pump);
	if (status == TLSSEP_STATUS_OK)
		status = pump_push(pump);
	pthread_mutex_unlock(&tunnel->push_lock);
	return status;
}
