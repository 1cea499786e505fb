/* Loopback sockets. Their buffers are smaller than any ring, so a stalled reader is felt soon. */
#ifndef SUPPORT_SOCKETS_H
#define SUPPORT_SOCKETS_H

#include <poll.h>
#include <stdbool.h>

/* A socket that holds a free port of 127.0.0.1 and does not listen yet. */
int tcp_bound(void);
int tcp_port(int fd);
int tcp_connect(int port);
void tcp_pair(int fds[2]);

/* Closes with a reset. */
void tcp_reset(int fd);

/* Whether poll() returns within the time, as an event loop would see it. */
bool polls(int fd, short events, int timeout);

/* Discards what arrives until the other end has closed. */
void await_hangup(int fd);

bool is_open(int fd);

#endif
