/*
 * What the workloads ask of a contestant. Each back end implements it once and is linked into a
 * program of its own. Any failure ends the program, so a run that prints a time was correct.
 */
#ifndef BENCH_H
#define BENCH_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MAX_EVENTS 256
#define GROUP "x25519"
#define SUITE_13 "TLS_AES_128_GCM_SHA256"
#define SUITE_12 "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"

/* Given as NAME=VALUE arguments, the same to both ends. Switches are 0 or 1. */
extern struct settings {
	bool server;
	const char *ca; /* a file, or "system", under which the server must be refused */
	const char *cert, *key;
	const char *send; /* "write", "flush" (after each write) or "file" */
	const char *wait; /* "block", "library" (conn_wait), "select", "epoll" or "set" */
	size_t port;
	size_t size, count; /* of the messages; count is for each thread */
	size_t read;        /* the most that one read asks for */
	size_t connections, threads;
	size_t work;     /* microseconds for which the server computes before each answer */
	size_t buffers;  /* the size of the kernel's socket buffers; 0 leaves it to the kernel */
	size_t peek;     /* peek before each read */
	size_t nonblock; /* a stream waits in poll(2); only libtlssep and plain OpenSSL write so */
	size_t own_key;  /* a libtlssep server brings its key, which then lies in the worker */
	size_t forget;   /* an OpenSSL server gives no tickets, and no connection may be resumed */
	size_t fresh;    /* a new server name for each connection, and none may be resumed */
	size_t cold;     /* the whole process is timed, so nothing is warmed up */
	size_t runs;     /* how many client processes the server expects, one after the other */
	size_t tls12;    /* libtlssep cannot ask for it, so its peer must be another contestant */

	/* For libtlssep; the others do without. */
	size_t lanes, feed, dial, detach;
	const char *methods; /* by which a client must have verified its server */
} settings;

struct facts {
	char version[16], cipher[64], group[32];
	bool resumed;
};

struct conn;

void backend_start(void);
void backend_stop(void);

/* Handshakes as the client of name, or as the server given NULL. NULL: the client refused. */
struct conn *conn_open(const char *name);
/* False if the back end has no TLS to tell about. */
bool conn_facts(struct conn *conn, struct facts *ret);
/* 0 at a clean end, -1 if the call would block. */
ssize_t conn_read(struct conn *conn, void *buf, size_t size, bool peek);
/* Takes all the bytes, and may hold them back until conn_push() or conn_flush(). */
void conn_write(struct conn *conn, const void *buf, size_t size);
void conn_sendfile(struct conn *conn, int file, size_t offset, size_t size);
/* Ends a message: its bytes will be sent. */
void conn_push(struct conn *conn);
/* The same, and waits until they have reached the socket. */
void conn_flush(struct conn *conn);
/* Waits until there is something to read. */
void conn_wait(struct conn *conn);
/* Stops calls from blocking, and returns the descriptor to watch. */
int conn_nonblock(struct conn *conn);
void conn_close(struct conn *conn);

/* What only some back ends can do. Their backend_start() fills it in. */
extern struct extras {
	/*
	 * For wait=set, in which calls never block once conn_nonblock() has been called. Gives the
	 * connections that have become ready, by the order in which this thread opened them.
	 */
	int (*await_set)(size_t *ret, int capacity);
	/* After conn_nonblock(), writes what is taken at once. False if that is nothing. */
	bool (*try_write)(struct conn *conn, const void *buf, size_t size);
} extras;

/* plumbing.c, for the workloads and the back ends */

void *allocate(size_t count, size_t size);
bool is(const char *setting, const char *value);
double now(void);
void tcp_listen(void);
/* Accepts in the server and connects in the client. */
int tcp_open(void);
bool tcp_send(int fd, const void *buf, size_t size);
/* Like conn_read(). */
ssize_t tcp_receive(int fd, void *buf, size_t size, bool peek);
void await_fd(int fd, short events);
int tcp_nonblock(int fd);
/* conn_sendfile() for a back end that has only conn_write(). */
void copy_file(struct conn *conn, int file, size_t offset, size_t size);

#endif
