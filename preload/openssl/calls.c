/* The calls that move bytes, with the results that libssl would give, and those that we refuse. */
#include "preload/openssl/adapter.h"

static bool has_mode(SSL *ssl, long mode)
{
	return REAL(SSL_ctrl)(ssl, SSL_CTRL_MODE, 0, NULL) & mode;
}

static void note_shutdown(SSL *ssl, int which)
{
	int before = REAL(SSL_get_shutdown)(ssl);

	REAL(SSL_set_shutdown)(ssl, before | which);
}

/* Each of these three records an outcome for SSL_get_error(), and gives what the call returns. */

static int fail(struct connection *connection, int reason)
{
	if (connection) {
		connection->error = SSL_ERROR_SSL;
		connection_announce_failure(connection);
	}
	REAL(ERR_new)();
	REAL(ERR_set_error)(ERR_LIB_SSL, reason, NULL);
	return -1;
}

static int end_cleanly(struct connection *connection)
{
	note_shutdown(connection->ssl, SSL_RECEIVED_SHUTDOWN);
	connection->error = SSL_ERROR_ZERO_RETURN;
	return 0;
}

static int end_abruptly(struct connection *connection)
{
	BIO *bio = REAL(SSL_get_rbio)(connection->ssl);

	connection->error = SSL_ERROR_SYSCALL;
	if (REAL(BIO_ctrl)(bio, BIO_CTRL_EOF, 0, NULL) > 0) {
		if (REAL(SSL_get_options)(connection->ssl) & SSL_OP_IGNORE_UNEXPECTED_EOF)
			return end_cleanly(connection);
		fail(connection, SSL_R_UNEXPECTED_EOF_WHILE_READING);
	}
	errno = 0;
	return 0;
}

/* 1 for success, and otherwise 0 or -1. */
static int translate(struct connection *connection, tlssep_status_t status)
{
	connection->waiting = status == TLSSEP_STATUS_AGAIN;
	switch (status) {
	case TLSSEP_STATUS_OK:
		return 1;
	case TLSSEP_STATUS_AGAIN:
		connection->error =
			connection->tunnel.wants_write ? SSL_ERROR_WANT_WRITE : SSL_ERROR_WANT_READ;
		return -1;
	case TLSSEP_STATUS_NETWORK:
		connection->error = SSL_ERROR_SYSCALL;
		return -1;
	case TLSSEP_STATUS_TRUNCATED:
		return end_abruptly(connection);
	case TLSSEP_STATUS_CLOSED:
		return fail(connection, SSL_R_PROTOCOL_IS_SHUTDOWN);
	case TLSSEP_STATUS_UNTRUSTED:
	case TLSSEP_STATUS_DENIED:
		if (REAL(SSL_get_verify_result)(connection->ssl) == X509_V_OK)
			REAL(SSL_set_verify_result)(connection->ssl, X509_V_ERR_CERT_REJECTED);
		return fail(connection, SSL_R_CERTIFICATE_VERIFY_FAILED);
	case TLSSEP_STATUS_REFUSED:
		return fail(connection, SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE);
	case TLSSEP_STATUS_PROTOCOL:
		return fail(connection, SSL_R_BAD_PACKET);
	default:
		return fail(connection, ERR_R_OPERATION_FAIL);
	}
}

static int handshake(struct connection *connection)
{
	if (!connection)
		return fail(NULL, ERR_R_MALLOC_FAILURE);
	if (connection->tunnel.stage == STAGE_NEW)
		connection_start(connection);
	return translate(connection, tunnel_handshake(&connection->tunnel));
}

HOOK int SSL_do_handshake(SSL *ssl)
{
	return handshake(connection_of(ssl));
}

HOOK int SSL_connect(SSL *ssl)
{
	struct connection *connection = connection_of(ssl);

	if (connection && connection->tunnel.stage == STAGE_NEW)
		REAL(SSL_set_connect_state)(ssl);
	return handshake(connection);
}

HOOK int SSL_get_error(const SSL *ssl, int result)
{
	const struct connection *connection = result <= 0 ? connection_of(ssl) : NULL;

	if (!connection || REAL(ERR_peek_error)() != 0)
		return REAL(SSL_get_error)(ssl, result);
	return connection->error;
}

HOOK int SSL_want(const SSL *ssl)
{
	const struct connection *connection = connection_of(ssl);

	if (!connection || !connection->waiting)
		return SSL_NOTHING;
	return connection->tunnel.wants_write ? SSL_WRITING : SSL_READING;
}

static int receive(SSL *ssl, void *data, size_t size, unsigned flags, size_t *ret_size)
{
	struct connection *connection = connection_of(ssl);
	int result = handshake(connection);

	*ret_size = 0;
	if (result <= 0)
		return result;
	/* A read of no bytes waits for a record, which is then pending. */
	bool empty = size == 0;
	flags |= empty ? READ_PEEK : 0;
	flags |= has_mode(ssl, SSL_MODE_AUTO_RETRY) ? 0 : READ_ONE_RECORD;
	result = translate(connection, tunnel_read(&connection->tunnel, empty ? &(char){ 0 } : data,
	                                           empty ? 1 : size, flags, ret_size));
	if (result > 0 && *ret_size == 0)
		return end_cleanly(connection);
	if (result > 0 && empty) {
		connection->error = SSL_ERROR_SYSCALL;
		*ret_size = 0;
		return 0;
	}
	return result;
}

static int receive_int(SSL *ssl, void *data, int size, unsigned flags)
{
	size_t done;
	int result = size < 0 ? fail(connection_of(ssl), SSL_R_BAD_LENGTH)
	                      : receive(ssl, data, (size_t)size, flags, &done);

	return result > 0 ? (int)done : result;
}

HOOK int SSL_read(SSL *ssl, void *data, int size)
{
	return receive_int(ssl, data, size, 0);
}

HOOK int SSL_peek(SSL *ssl, void *data, int size)
{
	return receive_int(ssl, data, size, READ_PEEK);
}

HOOK int SSL_read_ex(SSL *ssl, void *data, size_t size, size_t *done)
{
	return receive(ssl, data, size, 0, done) > 0;
}

HOOK int SSL_peek_ex(SSL *ssl, void *data, size_t size, size_t *done)
{
	return receive(ssl, data, size, READ_PEEK, done) > 0;
}

HOOK int SSL_pending(const SSL *ssl)
{
	struct connection *connection = connection_of(ssl);

	if (!connection || connection->tunnel.stage != STAGE_OPEN)
		return 0;
	return (int)tunnel_pending(&connection->tunnel);
}

HOOK int SSL_has_pending(const SSL *ssl)
{
	return SSL_pending(ssl) > 0;
}

static int transmit(SSL *ssl, const void *data, size_t size, size_t *ret_size)
{
	struct connection *connection = connection_of(ssl);
	int result = handshake(connection);

	*ret_size = 0;
	if (result <= 0)
		return result;
	/* Less than the record that is on its way cannot be a repeat, and would be lost. */
	if (size < MIN(connection->tunnel.accepted, (size_t)SSL3_RT_MAX_PLAIN_LENGTH))
		return fail(connection, SSL_R_BAD_LENGTH);
	if (size == 0)
		connection->error =
			SSL_ERROR_SYSCALL; /* SSL_write() gives 0, which looks like one. */
	bool partial = has_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE);
	return translate(connection,
	                 tunnel_write(&connection->tunnel, data, size, partial, ret_size));
}

HOOK int SSL_write(SSL *ssl, const void *data, int size)
{
	size_t done;
	int result = size < 0 ? fail(connection_of(ssl), SSL_R_BAD_LENGTH)
	                      : transmit(ssl, data, (size_t)size, &done);

	return result > 0 ? (int)done : result;
}

HOOK int SSL_write_ex(SSL *ssl, const void *data, size_t size, size_t *done)
{
	return transmit(ssl, data, size, done) > 0;
}

/* The first call sends close_notify, and later ones wait for the peer's. */
HOOK int SSL_shutdown(SSL *ssl)
{
	struct connection *connection = connection_of(ssl);
	int before = REAL(SSL_get_shutdown)(ssl);
	size_t unread;

	if (!connection || connection->tunnel.stage != STAGE_OPEN)
		return fail(connection, SSL_R_SHUTDOWN_WHILE_IN_INIT);
	if (REAL(SSL_get_quiet_shutdown)(ssl)) {
		note_shutdown(ssl, SSL_SENT_SHUTDOWN | SSL_RECEIVED_SHUTDOWN);
		return 1;
	}
	if (!(before & SSL_SENT_SHUTDOWN)) {
		if (translate(connection, tunnel_shutdown(&connection->tunnel)) <= 0)
			return -1;
		note_shutdown(ssl, SSL_SENT_SHUTDOWN);
		connection->error = SSL_ERROR_SYSCALL;
		return (before & SSL_RECEIVED_SHUTDOWN) != 0;
	}
	if (before & SSL_RECEIVED_SHUTDOWN)
		return 1;
	if (receive(ssl, &(char){ 0 }, 1, READ_PEEK, &unread) > 0)
		return fail(connection, SSL_R_APPLICATION_DATA_AFTER_CLOSE_NOTIFY);
	return connection->error == SSL_ERROR_ZERO_RETURN ? 1 : -1;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define REFUSE(type, name, result, ...) \
	HOOK type name(__VA_ARGS__) \
	{ \
		complain_unsupported(#name); \
		fail(connection_of(ssl), ERR_R_UNSUPPORTED); \
		return result; \
	}

REFUSE(int, SSL_accept, -1, SSL *ssl)
REFUSE(int, SSL_stateless, -1, SSL *ssl)
REFUSE(int, DTLSv1_listen, -1, SSL *ssl, BIO_ADDR *client)
REFUSE(int, SSL_read_early_data, SSL_READ_EARLY_DATA_ERROR, SSL *ssl, void *data, size_t size,
       size_t *done)
REFUSE(int, SSL_write_early_data, 0, SSL *ssl, const void *data, size_t size, size_t *done)
REFUSE(ossl_ssize_t, SSL_sendfile, -1, SSL *ssl, int fd, off_t offset, size_t size, int flags)
REFUSE(int, SSL_renegotiate, 0, SSL *ssl)
REFUSE(int, SSL_renegotiate_abbreviated, 0, SSL *ssl)
REFUSE(int, SSL_key_update, 0, SSL *ssl, int kind)
REFUSE(int, SSL_export_keying_material, 0, SSL *ssl, unsigned char *out, size_t size,
       const char *label, size_t label_size, const unsigned char *context, size_t context_size,
       int use_context)
