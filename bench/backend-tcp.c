/* Bare TCP: the limit for the others, and what runs behind a tunnel. */
#include "bench.h"

#include <err.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <unistd.h>

struct conn {
	int fd;
};

void backend_start(void)
{
}

void backend_stop(void)
{
}

struct conn *conn_open(const char *name)
{
	struct conn *conn = allocate(1, sizeof *conn);

	(void)name;
	conn->fd = tcp_open();
	return conn;
}

bool conn_facts(struct conn *conn, struct facts *ret)
{
	(void)conn;
	(void)ret;
	return false;
}

ssize_t conn_read(struct conn *conn, void *buf, size_t size, bool peek)
{
	return tcp_receive(conn->fd, buf, size, peek);
}

void conn_write(struct conn *conn, const void *buf, size_t size)
{
	if (!tcp_send(conn->fd, buf, size))
		err(1, "send");
}

void conn_sendfile(struct conn *conn, int file, size_t offset, size_t size)
{
	for (off_t next = (off_t)offset; (size_t)next < offset + size;)
		if (sendfile(conn->fd, file, &next, offset + size - (size_t)next) <= 0)
			err(1, "sendfile");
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
	await_fd(conn->fd, POLLIN);
}

int conn_nonblock(struct conn *conn)
{
	return tcp_nonblock(conn->fd);
}

void conn_close(struct conn *conn)
{
	close(conn->fd);
	free(conn);
}
