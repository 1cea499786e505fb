/*
 * The data path: between the rings and OpenSSL, one batch each way in a turn. Each function returns
 * whether it has work left for another turn.
 */
#ifndef WORKER_STREAM_TRANSFER_H
#define WORKER_STREAM_TRANSFER_H

#include "decorator/worker/stream/connection.h"

/* Receives, and advances the handshake or decrypts into the incoming ring. */
bool transfer_in(struct connection *connection);

/* Encrypts and sends the outgoing ring, then a file, then close_notify. */
bool transfer_out(struct connection *connection);

#endif
