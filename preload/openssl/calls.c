/* The calls that shake hands and move bytes, with the results that libssl would give. */
#include "preload/openssl/calls.h"

#include "preload/openssl/session.h"
#include "preload/openssl/start.h"
#include "preload/transfer.h"

static bool has_mode(SSL *ssl, long mode)
{
	return REAL(SSL_ctrl)(ssl, SSL_CTRL_MODE, 0, NULL) & mode;
}

static void note_shutdown(SSL *ssl, int which)
{
	int before = REAL(SSL_get_shutdown)(ssl);

	REAL(SSL_set_shutdown)(ssl, before | which);
}

int connection_fail(struct connection *connection, int reason)
{
	if (connection) {
		connection->error = SSL_ERROR_SSL;
		connection_announce_failure(connection);
	}
	REAL(ERR_new)();
	REAL(ERR_set_error)(ERR_LIB_SSL, reason, NULL);
	return -1;
}

/* These two record an outcome for SSL_get_error(), and give what the call returns. */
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
		connection_fail(connection, SSL_R_UNEXPECTED_EOF_WHILE_READING);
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
		if (connection->tunnel.pump.wants_write)
			connection->error = SSL_ERROR_WANT_WRITE;
		else
			connection->error = SSL_ERROR_WANT_READ;
		return -1;
	case TLSSEP_STATUS_NETWORK:
		connection->error = SSL_ERROR_SYSCALL;
		return -1;
	case TLSSEP_STATUS_TRUNCATED:
		return end_abruptly(connection);
	case TLSSEP_STATUS_CLOSED:
		return connection_fail(connection, SSL_R_PROTOCOL_IS_SHUTDOWN);
	case TLSSEP_STATUS_UNTRUSTED:
	case TLSSEP_STATUS_DENIED:
		if (REAL(SSL_get_verify_result)(connection->ssl) == X509_V_OK)
			REAL(SSL_set_verify_result)(connection->ssl, X509_V_ERR_CERT_REJECTED);
		return connection_fail(connection, SSL_R_CERTIFICATE_VERIFY_FAILED);
	case TLSSEP_STATUS_REFUSED:
		return connection_fail(connection, SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE);
	case TLSSEP_STATUS_PROTOCOL:
		return connection_fail(connection, SSL_R_BAD_PACKET);
	default:
		return connection_fail(connection, ERR_R_OPERATION_FAIL);
	}
}

/* Some programs set the server's name in this callback at the start, and check it at the end. */
static void inform(SSL *ssl, int event)
{
	void (*callback)(const SSL *, int, int) = REAL(SSL_get_info_callback)(ssl);

	if (!callback)
		callback = REAL(SSL_CTX_get_info_callback)(REAL(SSL_get_SSL_CTX)(ssl));
	if (callback)
		callback(ssl, event, 1);
}

static int handshake(struct connection *connection)
{
	if (!connection)
		return connection_fail(NULL, ERR_R_MALLOC_FAILURE);
	struct tunnel *tunnel = &connection->tunnel;

	if (tunnel->stage == STAGE_OPEN)
		return 1;
	if (tunnel->stage == STAGE_NEW) {
		int error = connection_dial(connection);

		if (error != SSL_ERROR_NONE) {
			connection->error = error;
			return -1;
		}
		inform(connection->ssl, SSL_CB_HANDSHAKE_START);
		connection_start(connection);
	}
	int result = translate(connection, tunnel_handshake(tunnel));
	if (result > 0) {
		session_announce(connection->ssl);
		inform(connection->ssl, SSL_CB_HANDSHAKE_DONE);
	}
	return result;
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
	return connection->tunnel.pump.wants_write ? SSL_WRITING : SSL_READING;
}

/* A read of no bytes waits for a record, which is then pending. It gives 0, like a failure. */
static int receive_nothing(struct connection *connection, unsigned flags)
{
	char byte;
	size_t size;
	tlssep_status_t status =
		tunnel_read(&connection->tunnel, &byte, 1, flags | READ_PEEK, &size);
	int result = translate(connection, status);

	if (result <= 0)
		return result;
	if (size == 0)
		return end_cleanly(connection);
	connection->error = SSL_ERROR_SYSCALL;
	return 0;
}

static int receive(SSL *ssl, void *data, size_t size, unsigned flags, size_t *ret_size)
{
	struct connection *connection = connection_of(ssl);
	int result = handshake(connection);

	*ret_size = 0;
	if (result <= 0)
		return result;
	if (!has_mode(ssl, SSL_MODE_AUTO_RETRY))
		flags |= READ_ONE_RECORD;
	if (size == 0)
		return receive_nothing(connection, flags);
	result = translate(connection,
	                   tunnel_read(&connection->tunnel, data, size, flags, ret_size));
	if (result > 0 && *ret_size == 0)
		return end_cleanly(connection);
	return result;
}

static int receive_int(SSL *ssl, void *data, int size, unsigned flags)
{
	size_t done;

	if (size < 0)
		return connection_fail(connection_of(ssl), SSL_R_BAD_LENGTH);
	int result = receive(ssl, data, (size_t)size, flags, &done);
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
	/* A repeated write must offer at least the record that is already on its way. */
	if (size < MIN(connection->tunnel.accepted, (size_t)SSL3_RT_MAX_PLAIN_LENGTH))
		return connection_fail(connection, SSL_R_BAD_LENGTH);
	/* SSL_write() then gives 0, and libssl calls that a failed system call. */
	if (size == 0)
		connection->error = SSL_ERROR_SYSCALL;
	bool partial = has_mode(ssl, SSL_MODE_ENABLE_PARTIAL_WRITE);
	return translate(connection,
	                 tunnel_write(&connection->tunnel, data, size, partial, ret_size));
}

HOOK int SSL_write(SSL *ssl, const void *data, int size)
{
	size_t done;

	if (size < 0)
		return connection_fail(connection_of(ssl), SSL_R_BAD_LENGTH);
	int result = transmit(ssl, data, (size_t)size, &done);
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
	char byte;
	size_t unread;

	if (!connection || connection->tunnel.stage != STAGE_OPEN)
		return connection_fail(connection, SSL_R_SHUTDOWN_WHILE_IN_INIT);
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
	if (receive(ssl, &byte, 1, READ_PEEK, &unread) > 0)
		return connection_fail(connection, SSL_R_APPLICATION_DATA_AFTER_CLOSE_NOTIFY);
	return connection->error == SSL_ERROR_ZERO_RETURN ? 1 : -1;
}

#if OPENSSL_VERSION_PREREQ(3, 2)
/* The other arguments are for QUIC. */
HOOK int SSL_shutdown_ex(SSL *ssl, uint64_t flags, const SSL_SHUTDOWN_EX_ARGS *arguments,
                         size_t arguments_size)
{
	(void)flags, (void)arguments, (void)arguments_size;
	return SSL_shutdown(ssl);
}

HOOK int SSL_net_read_desired(SSL *ssl)
{
	return SSL_want(ssl) == SSL_READING;
}

HOOK int SSL_net_write_desired(SSL *ssl)
{
	return SSL_want(ssl) == SSL_WRITING;
}
#endif

#if OPENSSL_VERSION_PREREQ(3, 3)
HOOK int SSL_write_ex2(SSL *ssl, const void *data, size_t size, uint64_t flags, size_t *done)
{
	if (flags == 0)
		return SSL_write_ex(ssl, data, size, done);
	connection_fail(connection_of(ssl), SSL_R_UNSUPPORTED_WRITE_FLAG);
	return 0;
}
#endif
