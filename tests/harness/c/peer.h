/*
 * OpenSSL in the test's own process, for exact control of records and endings. What it has to
 * say is queued until peer_flush(), which sends it in one piece. A server is "localhost".
 */
#ifndef SUPPORT_PEER_H
#define SUPPORT_PEER_H

#include <openssl/ssl.h>
#include <stdbool.h>

#include "tlssep.h"

struct peer {
	SSL *ssl;
	int fd;
};

/* Takes the socket. version is TLS1_2_VERSION or TLS1_3_VERSION. */
void peer_init(struct peer *peer, int fd, bool server, int version);

/* Tells whether the handshake succeeded. The last flight or the alert stays queued. */
bool peer_handshake(struct peer *peer);

/* A blocking client in desc, with the peer as its server and the handshake done. */
void peer_open(tlssep_context_t *context, int version, tlssep_desc_t *desc, struct peer *peer);

/* Queues one record. */
void peer_queue(struct peer *peer, const void *bytes, int size);

/* The queued ciphertext, which the test may damage. */
char *peer_queued(struct peer *peer, int *size);

void peer_flush(struct peer *peer);
void peer_send(struct peer *peer, const char *text);
void peer_send_close_notify(struct peer *peer);

void peer_expect(struct peer *peer, const void *bytes, int size);
void peer_expect_close_notify(struct peer *peer);

/* The stream ends without close_notify, after a prefix of payload(). Tells its size. */
int peer_expect_cut(struct peer *peer);

/* Closes the socket with no alert. */
void peer_close(struct peer *peer);

#endif
