#include "peer.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

struct tally peer;

static SSL *ssl;
static int network = -1;
static bool failed;
static uint8_t buffer[STREAM_PIECE_MAX];

/* The worker shares OpenSSL's error queue with us, so we leave it empty. */
static void decrypt_all(void)
{
	while (!failed && !peer.received_clean_end) {
		ERR_clear_error();
		int size = SSL_read(ssl, buffer, sizeof buffer);
		int outcome = SSL_get_error(ssl, size);

		if (outcome == SSL_ERROR_WANT_READ)
			break;
		if (outcome == SSL_ERROR_NONE)
			stream_receive(&peer, buffer, (size_t)size);
		else if (outcome == SSL_ERROR_ZERO_RETURN)
			peer.received_clean_end = true;
		else
			failed = true;
	}
	ERR_clear_error();
}

int peer_begin(bool old_version)
{
	static SSL_CTX *settings;
	int theirs;

	if (!settings)
		settings = SSL_CTX_new(TLS_client_method());
	ssl = SSL_new(settings);
	require(ssl);
	require(SSL_set_max_proto_version(ssl, old_version ? TLS1_2_VERSION : TLS1_3_VERSION));
	SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	SSL_set_connect_state(ssl);
	peer = (struct tally){ .closed = false };
	failed = false;
	small_socket_pair(&network, &theirs);
	decrypt_all();
	return theirs;
}

void peer_end(void)
{
	peer_close();
	SSL_free(TAKE(ssl));
}

static bool can_send(void)
{
	return SSL_is_init_finished(ssl) && !failed && !peer.sent_clean_end && !peer.closed;
}

void peer_write(size_t size)
{
	if (!can_send())
		return;
	require(SSL_write(ssl, stream_at(peer.sent), (int)size) == (int)size);
	peer.sent += size;
}

void peer_send_close_notify(void)
{
	if (!can_send())
		return;
	require(SSL_shutdown(ssl) >= 0);
	peer.sent_clean_end = true;
}

void peer_send_damaged_record(void)
{
	static const uint8_t record[5 + 32] = { 23, 3, 3, 0, 32 };

	require(BIO_write(SSL_get_wbio(ssl), record, sizeof record) == sizeof record);
}

struct span peer_queued(void)
{
	char *bytes;
	long size = BIO_get_mem_data(SSL_get_wbio(ssl), &bytes);

	return (struct span){ (uint8_t *)bytes, peer.closed ? 0 : (size_t)size };
}

void peer_dequeue(size_t size)
{
	if (size > 0)
		require(BIO_read(SSL_get_wbio(ssl), buffer, (int)size) == (int)size);
}

bool peer_push(void)
{
	struct span queued = peer_queued();

	if (queued.size == 0)
		return false;
	ssize_t sent = send(network, queued.data, MIN(queued.size, sizeof buffer), MSG_NOSIGNAL);
	if (sent <= 0)
		return false;
	peer_dequeue((size_t)sent);
	return true;
}

bool peer_read(size_t size)
{
	ssize_t received = recv(network, buffer, size, 0);

	if (received <= 0)
		return false;
	require(BIO_write(SSL_get_rbio(ssl), buffer, (int)received) == received);
	decrypt_all();
	return true;
}

void peer_half_close(void)
{
	if (network >= 0)
		shutdown(network, SHUT_WR);
}

void peer_close(void)
{
	close_fd(&network);
	peer.closed = true;
}
