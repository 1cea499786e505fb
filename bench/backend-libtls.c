/*
 * The libtls API with its default settings. Debian's libtls is LibreTLS: LibreSSL's libtls ported
 * to OpenSSL. So this measures that layer, and not LibreSSL's own protocol code or cryptography.
 */
#include "terms.h"

#include <err.h>
#include <stdlib.h>
#include <tls.h>
#include <unistd.h>

struct conn {
	struct tls *tls;
	SSL *ssl;
	int fd;
	bool nonblocking;
};

static struct tls_config *config;
static struct tls *server;

/*
 * libtls can neither choose a TLS 1.3 suite nor tell the group. Both are done on the SSL object
 * beneath it, which OpenSSL shows to this callback as it makes it.
 */
static _Thread_local SSL *newest;

static void note_ssl(void *ssl, void *data, CRYPTO_EX_DATA *all, int index, long argl, void *argp)
{
	(void)data, (void)all, (void)index, (void)argl, (void)argp;
	newest = ssl;
}

static void check(bool ok, struct tls *tls)
{
	if (!ok)
		errx(1, "libtls: %s", tls && tls_error(tls) ? tls_error(tls) : "failure");
}

void backend_start(void)
{
	static int hook = -1;

	config = tls_config_new();
	check(config, NULL);
	if (hook < 0)
		hook = SSL_get_ex_new_index(0, NULL, note_ssl, NULL, NULL);
	if (tls_config_set_ecdhecurves(config, settings.tls12 ? "X25519,P-256" : "X25519") < 0 ||
	    (settings.tls12 && (tls_config_set_protocols(config, TLS_PROTOCOL_TLSv1_2) < 0 ||
	                        tls_config_set_ciphers(config, OPENSSL_SUITE_12) < 0)) ||
	    (!is(settings.ca, "system") && tls_config_set_ca_file(config, settings.ca) < 0) ||
	    (settings.server &&
	     tls_config_set_keypair_file(config, settings.cert, settings.key) < 0))
		errx(1, "libtls: %s", tls_config_error(config));
	if (settings.server) {
		server = tls_server();
		check(server && tls_configure(server, config) == 0, server);
	}
}

void backend_stop(void)
{
	tls_free(server);
	tls_config_free(config);
}

struct conn *conn_open(const char *name)
{
	struct conn *conn = allocate(1, sizeof *conn);

	conn->fd = tcp_open();
	if (name) {
		conn->tls = tls_client();
		check(conn->tls && tls_configure(conn->tls, config) == 0 &&
		              tls_connect_socket(conn->tls, conn->fd, name) == 0,
		      conn->tls);
	} else {
		check(tls_accept_socket(server, &conn->tls, conn->fd) == 0, server);
	}
	conn->ssl = newest;
	if (!conn->ssl || !SSL_set_ciphersuites(conn->ssl, SUITE_13))
		errx(1, "this libtls does not run on OpenSSL");
	if (tls_handshake(conn->tls) == 0)
		return conn;
	check(openssl_refused(conn->ssl), conn->tls);
	conn_close(conn);
	return NULL;
}

bool conn_facts(struct conn *conn, struct facts *ret)
{
	return openssl_facts(conn->ssl, ret);
}

ssize_t conn_read(struct conn *conn, void *buf, size_t size, bool peek)
{
	if (peek)
		errx(2, "libtls cannot peek");
	for (;;) {
		ssize_t got = tls_read(conn->tls, buf, size);

		check(got != -1, conn->tls);
		if (got >= 0)
			return got;
		/* Even on a blocking socket, libtls asks to be called again after a ticket. */
		if (conn->nonblocking)
			return -1;
	}
}

void conn_write(struct conn *conn, const void *buf, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t sent = tls_write(conn->tls, (const char *)buf + done, size - done);

		check(sent > 0, conn->tls);
		done += (size_t)sent;
	}
}

void conn_sendfile(struct conn *conn, int file, size_t offset, size_t size)
{
	copy_file(conn, file, offset, size);
}

void conn_push(struct conn *conn)
{
	(void)conn;
}

void conn_flush(struct conn *conn)
{
	(void)conn;
}

void conn_wait(struct conn *conn)
{
	if (!SSL_has_pending(conn->ssl))
		await_fd(conn->fd, POLLIN);
}

int conn_nonblock(struct conn *conn)
{
	conn->nonblocking = true;
	return tcp_nonblock(conn->fd);
}

void conn_close(struct conn *conn)
{
	tls_close(conn->tls); /* The peer may have gone already. */
	tls_free(conn->tls);
	close(conn->fd);
	free(conn);
}
