#include "peer.h"

#include <openssl/err.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fixture.h"
#include "pair.h"
#include "random.h"
#include "sockets.h"

void peer_init(struct peer *peer, int fd, bool server, int version)
{
	SSL_CTX *settings = SSL_CTX_new(TLS_method());

	assert_non_null(settings);
	*peer = (struct peer){ .ssl = SSL_new(settings), .fd = fd };
	SSL_CTX_free(settings);
	assert_non_null(peer->ssl);
	assert_true(SSL_set_min_proto_version(peer->ssl, version));
	assert_true(SSL_set_max_proto_version(peer->ssl, version));
	SSL_set_bio(peer->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	if (!server) {
		SSL_set_connect_state(peer->ssl);
		return;
	}

	struct path chain = scratch("localhost.pem");
	struct path key = scratch("localhost.key");
	assert_int_equal(SSL_use_certificate_chain_file(peer->ssl, chain.text), 1);
	assert_int_equal(SSL_use_PrivateKey_file(peer->ssl, key.text, SSL_FILETYPE_PEM), 1);
	SSL_set_accept_state(peer->ssl);
}

/* Gives OpenSSL more ciphertext if that is why its call failed, and there is any. */
static bool refill(struct peer *peer, int result)
{
	char buf[32 * KIB];

	if (SSL_get_error(peer->ssl, result) != SSL_ERROR_WANT_READ)
		return false;
	peer_flush(peer);
	assert_true(polls(peer->fd, POLLIN, PATIENCE));

	int got = (int)recv(peer->fd, buf, sizeof buf, 0);
	return got > 0 && BIO_write(SSL_get_rbio(peer->ssl), buf, got) == got;
}

bool peer_handshake(struct peer *peer)
{
	int result;

	ERR_clear_error();
	while ((result = SSL_do_handshake(peer->ssl)) != 1 && refill(peer, result))
		continue;
	return result == 1;
}

void peer_open(tlssep_context_t *context, int version, tlssep_desc_t *desc, struct peer *peer)
{
	int fds[2];

	tcp_pair(fds);
	start(context, fds[0], 0, desc);
	peer_init(peer, fds[1], true, version);
	assert_true(peer_handshake(peer));
	peer_flush(peer);
	assert_ok(tlssep_handshake(desc));
}

void peer_queue(struct peer *peer, const void *bytes, int size)
{
	assert_int_equal(SSL_write(peer->ssl, bytes, size), size);
}

char *peer_queued(struct peer *peer, int *size)
{
	char *bytes;

	*size = (int)BIO_get_mem_data(SSL_get_wbio(peer->ssl), &bytes);
	return bytes;
}

void peer_flush(struct peer *peer)
{
	int size;
	const char *bytes = peer_queued(peer, &size);

	if (size > 0)
		assert_int_equal(must(send(peer->fd, bytes, (size_t)size, MSG_NOSIGNAL)), size);
	assert_int_equal(BIO_reset(SSL_get_wbio(peer->ssl)), 1);
}

void peer_send(struct peer *peer, const char *text)
{
	peer_queue(peer, text, (int)strlen(text));
	peer_flush(peer);
}

void peer_send_close_notify(struct peer *peer)
{
	assert_true(SSL_shutdown(peer->ssl) >= 0);
	peer_flush(peer);
}

/* Reads until the stream ends or `size` bytes have come, which must match; tells how many. */
static int read_matching(struct peer *peer, const char *bytes, int size)
{
	char buf[16 * KIB];
	int done = 0;

	ERR_clear_error();
	while (done < size) {
		int got = SSL_read(peer->ssl, buf, MIN(size - done, (int)sizeof buf));

		if (got > 0) {
			assert_true(memcmp(buf, bytes + done, (size_t)got) == 0);
			done += got;
		} else if (!refill(peer, got)) {
			break;
		}
	}
	return done;
}

void peer_expect(struct peer *peer, const void *bytes, int size)
{
	assert_int_equal(read_matching(peer, bytes, size), size);
}

void peer_expect_close_notify(struct peer *peer)
{
	assert_int_equal(read_matching(peer, "?", 1), 0);
	assert_int_equal(SSL_get_error(peer->ssl, 0), SSL_ERROR_ZERO_RETURN);
}

int peer_expect_cut(struct peer *peer)
{
	int size = read_matching(peer, payload(), PAYLOAD_SIZE);

	assert_in_range(size, 0, PAYLOAD_SIZE - 1);
	assert_int_not_equal(SSL_get_error(peer->ssl, 0), SSL_ERROR_ZERO_RETURN);
	return size;
}

void peer_close(struct peer *peer)
{
	SSL_free(peer->ssl);
	must(close(peer->fd));
}
