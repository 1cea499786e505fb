/* A connection that sends a known pattern, and checks every byte that it receives. */
#ifndef PEERS_H
#define PEERS_H

#include "bench.h"

struct peer {
	struct conn *conn;
	int fd;
	size_t sent, received;
};

void make_pattern(void);

/* The connection is NULL after the refusal that the system's CAs must give. */
struct peer open_peer(void);
/* Opens the connections, and sends one message each way on each. */
struct peer *open_peers(void);
void close_peers(struct peer *peers);

void put(struct peer *peer, size_t size);
void put_file(struct peer *peer, size_t size);
void put_message(struct peer *peer, size_t size);
/* Writes bytes that nobody will read. False if none was taken. */
bool try_put(struct peer *peer);

/* One read, with its result. */
ssize_t take(struct peer *peer);
void take_message(struct peer *peer, size_t size);
void take_end(struct peer *peer);

#endif
