/* Plaintext into and out of a connection whose handshake is over. */
#ifndef WORKER_TLS_RECORDS_H
#define WORKER_TLS_RECORDS_H

#include "decorator/worker/tls/tls.h"

#define RECORD_SIZE ((size_t)16384)

enum read_outcome {
	READ_DATA,
	READ_WANTS_INPUT,
	READ_WANTS_HANDSHAKE, /* The server asks for our certificate: see handshake_advance(). */
	READ_CLOSE_NOTIFY,
	READ_FAILED,
};

/* OpenSSL checks a record in its own buffer before it copies the plaintext to ours. */
enum read_outcome tls_read(struct tls *tls, struct span to, size_t *ret_size, struct error *error);

/* Whether plaintext is left of the record that was last read. */
bool tls_has_plaintext(const struct tls *tls);

/* OpenSSL can write nothing while it holds part of a handshake message, such as a ticket. */
bool tls_is_mid_message(const struct tls *tls);

/* OpenSSL copies the plaintext before it encrypts, so it may come from shared memory. */
MUST_CHECK bool tls_write(struct tls *tls, struct span from, struct error *error);
MUST_CHECK bool tls_write_close_notify(struct tls *tls, struct error *error);

#endif
