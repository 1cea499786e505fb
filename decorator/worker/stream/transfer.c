/* The data path: between the rings and OpenSSL, one batch each way in a turn. */
#include "decorator/worker/worker.h"

#include <openssl/err.h>
#include <string.h>

/* AES-GCM is good for 2^24.5 full records under one key. OpenSSL does not count them. */
#ifndef REKEY_BYTES
#define REKEY_BYTES ((uint64_t)RECORD_SIZE << 23)
#endif
#define KEY_LIMIT (2 * REKEY_BYTES)

static uint8_t scratch[4 * RECORD_SIZE];

static void fail_tls(struct connection *connection)
{
	struct error error;

	describe_failure(connection, &error);
	connection_fail(connection, &error);
}

static void note_end_of_input(struct connection *connection)
{
	int cause = connection->wire.receive_errno;
	struct error error;

	/* A writer learns the same of a reset, whether a send or a receive met it first. */
	if (connection->established && cause) {
		error_set(&error, TLSSEP_STATUS_CLOSED, "cannot send to the peer: %s",
		          strerror(cause));
		connection_end_write(connection, &error);
	}
	error_set(&error, TLSSEP_STATUS_TRUNCATED, "the connection ended %s: %s",
	          connection->established ? "without close_notify" : "during the handshake",
	          cause ? strerror(cause) : "the peer closed it");
	/* A peer that has only stopped sending may still be reading. */
	if (connection->established && !cause)
		connection_end_read(connection, &error);
	else
		connection_fail(connection, &error);
}

static void establish(struct connection *connection)
{
	static const struct error only_explained = {
		TLSSEP_STATUS_CLOSED, "a TLSSEP_EXPLAIN connection carries no data"
	};
	bool explained = connection->handshake->explanation;

	handshake_free(connection);
	connection->established = true;
	connection->slot->established = true;
	connection->deadline = NEVER;
	if (explained) {
		SSL_shutdown(connection->ssl);
		connection_end_write(connection, &(struct error){ .status = TLSSEP_STATUS_OK });
		connection_fail(connection, &only_explained);
	}
	wire_flush(&connection->wire);
	connection_unstall(connection);
	connection_publish(connection);
	if (connection->ssl && !session_issue(connection->ssl))
		fail_tls(connection);
}

static void advance_handshake(struct connection *connection)
{
	int result = SSL_do_handshake(connection->ssl);
	struct error error;

	if (result != 1 && SSL_get_error(connection->ssl, result) != SSL_ERROR_WANT_READ)
		fail_tls(connection);
	else if (result == 1 && handshake_finish(connection, &error))
		establish(connection);
	else if (result == 1)
		connection_fail(connection, &error);
}

/* OpenSSL checks a record in its own buffer before it copies the plaintext to ours. */
static void decrypt(struct connection *connection, size_t room)
{
	struct ring *ring = &connection->in;
	size_t done = 0, size;
	bool reading = true;

	while (reading && (wire_has_input() || SSL_pending(connection->ssl))) {
		struct span span = connection->released ? (struct span){ scratch, sizeof scratch }
		                                        : ring_span(ring, done, room - done);

		reading = SSL_read_ex(connection->ssl, span.data, span.size, &size);
		done += reading ? size : 0;
	}
	connection->unconfirmed &= done == 0;
	if (connection->released) {
		connection->drained += done;
	} else if (done > 0) {
		ring->position += done;
		(done < RECORD_SIZE && !connection->relay ? lane_publish_soon
		                                          : connection_publish)(connection);
	}

	int outcome = reading ? SSL_ERROR_WANT_READ : SSL_get_error(connection->ssl, 0);
	if (outcome == SSL_ERROR_ZERO_RETURN)
		connection_end_read(connection, &(struct error){ .status = TLSSEP_STATUS_OK });
	else if (outcome != SSL_ERROR_WANT_READ)
		fail_tls(connection);
}

/*
 * We receive only as much as is sure to fit in the ring, beside the one partial record that OpenSSL
 * may hold. So it always takes the whole batch, and no connection needs a buffer of its own.
 */
bool transfer_in(struct connection *connection)
{
	struct wire *wire = &connection->wire;
	size_t room = RING_SIZE;

	if (connection->read_ended || !(wire->readable || SSL_in_before(connection->ssl)) ||
	    (connection->handshake && connection->handshake->awaiting))
		return false;
	if (!connection->released && (room = ring_room(&connection->in)) < 2 * RECORD_SIZE)
		return !ring_stall(&connection->in);

	wire_fill(wire, MIN(room - RECORD_SIZE - 1, BATCH_SIZE));
	ERR_clear_error();
	if (connection->handshake)
		advance_handshake(connection);
	if (connection->ssl && connection->established)
		decrypt(connection, room);
	if (wire->ended && !connection->read_ended)
		note_end_of_input(connection);
	return wire->readable;
}

/* OpenSSL copies the plaintext before it encrypts, so it may come from shared memory. */
static bool encrypt_span(struct connection *connection, struct span span)
{
	SSL *ssl = connection->ssl;
	struct error error;

	connection->key_usage += span.size + 32 * (span.size / RECORD_SIZE + 1);
	if (connection->key_usage > REKEY_BYTES && SSL_version(ssl) >= TLS1_3_VERSION &&
	    SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		connection->key_usage = span.size;
	if (connection->key_usage > KEY_LIMIT &&
	    SSL_CIPHER_get_cipher_nid(SSL_get_current_cipher(ssl)) != NID_chacha20_poly1305) {
		error_set(&error, TLSSEP_STATUS_LIMIT,
		          "256 GiB is all that one AES key may protect, and TLS 1.2 cannot change "
		          "keys");
		connection_fail(connection, &error);
		return false;
	}
	if (SSL_write_ex(ssl, span.data, span.size, &(size_t){ 0 }))
		return true;
	fail_tls(connection);
	return false;
}

static void send_ring(struct connection *connection, size_t size)
{
	for (size_t done = 0; done < size;) {
		struct span span = ring_span(&connection->out, done, size - done);

		if (!encrypt_span(connection, span))
			return;
		done += span.size;
	}
	ring_consume(&connection->out, size);
}

static void send_file(struct connection *connection, size_t limit)
{
	while (limit >= sizeof scratch && connection->file >= 0) {
		ssize_t size =
			pread(connection->file, scratch, MIN(sizeof scratch, connection->file_left),
		              (off_t)connection->file_offset);
		struct error error;

		if (size <= 0) {
			error_set(&error, TLSSEP_STATUS_FILE, "cannot read the file to send: %s",
			          size < 0 ? strerror(errno) : "it has shrunk");
			connection_fail(connection, &error);
		} else if (encrypt_span(connection, (struct span){ scratch, (size_t)size })) {
			limit -= (size_t)size;
			connection->file_offset += (uint64_t)size;
			connection->file_left -= (uint64_t)size;
			if (connection->file_left == 0)
				close_fd(&connection->file);
		}
	}
}

/* The cause of a failed send may be an alert that is waiting to be read. */
static void note_send_failure(struct connection *connection)
{
	struct wire *wire = &connection->wire;
	struct error error;

	wire->readable = true;
	transfer_in(connection);
	error_set(&error, TLSSEP_STATUS_CLOSED, "cannot send to the peer: %s",
	          strerror(wire->send_errno));
	connection_end_write(connection, &error);
}

bool transfer_out(struct connection *connection)
{
	struct wire *wire = &connection->wire;

	if (!connection->established || connection->write_ended)
		return false;
	/* OpenSSL writes nothing while it holds part of a ticket. The rest of that wakes us. */
	if (SSL_in_init(connection->ssl) && !connection->read_ended)
		return false;
	if (wire->backlog)
		wire_flush(wire);
	if (wire->backlog)
		return false;

	size_t used = connection->notified ? 0 : ring_used(&connection->out);
	if (!wire->send_errno && (used > 0 || connection->file >= 0)) {
		ERR_clear_error();
		send_ring(connection, MIN(used, BATCH_SIZE));
		if (used < BATCH_SIZE)
			send_file(connection, BATCH_SIZE - used);
		wire_flush(wire);
	}
	if (!connection->ssl)
		return false;
	/* close_notify is sent alone. A peer that has gone before it has missed nothing. */
	if (wire->send_errno && !connection->notified) {
		note_send_failure(connection);
		return false;
	}
	if (wire->backlog)
		return false;

	if (!connection->notified && (connection->file >= 0 || ring_used(&connection->out) > 0))
		return true;
	if (connection->shut && !connection->notified) {
		connection->notified = true;
		ERR_clear_error();
		if (SSL_shutdown(connection->ssl) < 0)
			fail_tls(connection);
	}
	/* Dozing fails if the application has written more. */
	return !connection->notified && !ring_doze(&connection->out) &&
	       ring_used(&connection->out) > 0;
}
