/*
 * OpenSSL in the process. Plain, it has its default settings, apart from the common cipher and
 * group and a client that verifies. TUNED adds what a careful programmer would: small writes packed
 * into full records, many records in one system call both ways, resumption, and anchors by hash.
 */
#include "terms.h"

#include <err.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RECORD 16384
#define BATCH 262144

struct conn {
	SSL *ssl;
	int fd;
	size_t held;
	char record[]; /* RECORD bytes if TUNED */
};

static SSL_CTX *context;
static _Thread_local SSL_SESSION *session;

static void check(bool ok, const char *what)
{
	if (!ok) {
		ERR_print_errors_fp(stderr);
		errx(1, "%s failed", what);
	}
}

static int keep_session(SSL *ssl, SSL_SESSION *latest)
{
	(void)ssl;
	SSL_SESSION_free(session);
	session = latest;
	return 1;
}

static bool load_anchors(void)
{
	if (!is(settings.ca, "system"))
		return SSL_CTX_load_verify_file(context, settings.ca);
	return TUNED ? SSL_CTX_set_default_verify_dir(context)
	             : SSL_CTX_set_default_verify_paths(context);
}

static bool try_write(struct conn *conn, const void *buf, size_t size)
{
	int result = SSL_write(conn->ssl, buf, (int)size);

	check(result > 0 || SSL_get_error(conn->ssl, result) == SSL_ERROR_WANT_WRITE, "SSL_write");
	return result > 0;
}

void backend_start(void)
{
	extras.try_write = try_write;
	context = SSL_CTX_new(settings.server ? TLS_server_method() : TLS_client_method());
	check(context && SSL_CTX_set_ciphersuites(context, SUITE_13) &&
	              SSL_CTX_set1_groups_list(context, GROUP),
	      "setting the cipher and group");
	/* TLS 1.2 takes the curves that a certificate may have from the client's list of groups. */
	if (settings.tls12)
		check(SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION) &&
		              SSL_CTX_set_cipher_list(context, OPENSSL_SUITE_12) &&
		              SSL_CTX_set1_groups_list(context, GROUP ":P-256"),
		      "choosing TLS 1.2");
	if (settings.server) {
		check(SSL_CTX_use_certificate_chain_file(context, settings.cert) &&
		              SSL_CTX_use_PrivateKey_file(context, settings.key, SSL_FILETYPE_PEM),
		      "loading the identity");
		if (settings.forget)
			SSL_CTX_set_num_tickets(context, 0);
	} else {
		check(load_anchors(), "loading the anchors");
		SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	}
	if (TUNED) {
		SSL_CTX_set_read_ahead(context, 1);
		SSL_CTX_set_default_read_buffer_len(context, BATCH);
	}
	if (TUNED && !settings.server && !settings.fresh) {
		SSL_CTX_set_session_cache_mode(context,
		                               SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
		SSL_CTX_sess_set_new_cb(context, keep_session);
	}
}

void backend_stop(void)
{
	SSL_CTX_free(context);
}

static void buffer_output(struct conn *conn)
{
	BIO *buffer = BIO_new(BIO_f_buffer()), *socket = BIO_new_socket(conn->fd, BIO_NOCLOSE);

	check(buffer && socket && BIO_set_write_buffer_size(buffer, BATCH), "buffering");
	SSL_set0_wbio(conn->ssl, BIO_push(buffer, socket));
}

static void conn_free(struct conn *conn)
{
	ERR_clear_error();
	SSL_free(conn->ssl);
	close(conn->fd);
	free(conn);
}

struct conn *conn_open(const char *name)
{
	struct conn *conn = allocate(1, sizeof *conn + (TUNED ? RECORD : 0));
	SSL *ssl = conn->ssl = SSL_new(context);

	conn->fd = tcp_open();
	check(ssl && SSL_set_fd(ssl, conn->fd), "SSL_new");
	if (TUNED)
		buffer_output(conn);
	if (name)
		check(SSL_set_tlsext_host_name(ssl, name) &&
		              X509_VERIFY_PARAM_set1_host(SSL_get0_param(ssl), name, 0) &&
		              (!session || SSL_set_session(ssl, session)),
		      "naming the server");
	if ((name ? SSL_connect(ssl) : SSL_accept(ssl)) == 1)
		return conn;
	check(openssl_refused(ssl), "the handshake");
	conn_free(conn);
	return NULL;
}

bool conn_facts(struct conn *conn, struct facts *ret)
{
	return openssl_facts(conn->ssl, ret);
}

ssize_t conn_read(struct conn *conn, void *buf, size_t size, bool peek)
{
	int got = (peek ? SSL_peek : SSL_read)(conn->ssl, buf, (int)size);

	if (got > 0)
		return got;

	int error = SSL_get_error(conn->ssl, got);

	check(error == SSL_ERROR_WANT_READ || error == SSL_ERROR_ZERO_RETURN, "SSL_read");
	return error == SSL_ERROR_WANT_READ ? -1 : 0;
}

static void write_records(struct conn *conn, const void *buf, size_t size)
{
	int result;

	while (size > 0 && (result = SSL_write(conn->ssl, buf, (int)size)) <= 0) {
		check(SSL_get_error(conn->ssl, result) == SSL_ERROR_WANT_WRITE, "SSL_write");
		await_fd(conn->fd, POLLOUT);
	}
}

static void write_held(struct conn *conn)
{
	write_records(conn, conn->record, conn->held);
	conn->held = 0;
}

void conn_write(struct conn *conn, const void *buf, size_t size)
{
	if (TUNED && conn->held + size > RECORD)
		write_held(conn);
	if (TUNED && size < RECORD) {
		memcpy(conn->record + conn->held, buf, size);
		conn->held += size;
	} else {
		write_records(conn, buf, size);
	}
}

void conn_sendfile(struct conn *conn, int file, size_t offset, size_t size)
{
	copy_file(conn, file, offset, size);
}

void conn_push(struct conn *conn)
{
	if (TUNED) {
		write_held(conn);
		check(BIO_flush(SSL_get_wbio(conn->ssl)) == 1, "BIO_flush");
	}
}

void conn_flush(struct conn *conn)
{
	conn_push(conn);
}

void conn_wait(struct conn *conn)
{
	if (!SSL_has_pending(conn->ssl))
		await_fd(conn->fd, POLLIN);
}

int conn_nonblock(struct conn *conn)
{
	return tcp_nonblock(conn->fd);
}

void conn_close(struct conn *conn)
{
	SSL_shutdown(conn->ssl); /* The peer may have gone already. */
	conn_free(conn);
}
