/* A handshake, from the request for it to the first byte of data. */
#ifndef WORKER_TLS_HANDSHAKE_H
#define WORKER_TLS_HANDSHAKE_H

#include "decorator/worker/tls/tls.h"

/* What a connection lends to its TLS. */
struct tls_setup {
	int socket; /* only to be looked at */
	BIO *bio;   /* It is taken, on failure too. */
	struct slot *slot;
	const struct tls *resumed;       /* whose session to offer; may be NULL */
	void (*woken)(void *owner);      /* Call handshake_advance() again. */
	void (*send_ahead)(void *owner); /* Send what there is of a flight. */
	void *owner;
};

/* Checks the request. tls begins as zeros, and needs tls_end() whatever the result. */
MUST_CHECK bool handshake_begin(struct tls *tls, const struct open_request *untrusted,
                                struct tls_setup setup, struct error *error);

enum handshake_progress {
	HANDSHAKE_WANTS_INPUT,
	HANDSHAKE_WAITING, /* for the keeper or the resolver; make no other call until it is woken
	                    */
	HANDSHAKE_FAILED,
	HANDSHAKE_DONE,
	HANDSHAKE_EXPLAINED, /* It is done, but the connection is to carry no data. */
};

/*
 * Does what can be done with the input that the BIO has. This also answers a server that asks for
 * our certificate after the handshake.
 */
enum handshake_progress handshake_advance(struct tls *tls, struct error *error);

/* Sends a server's ticket. This comes after the handshake so that the application need not wait. */
MUST_CHECK bool handshake_send_ticket(struct tls *tls, struct error *error);

/* Logs or explains the failure of a handshake that is not over yet. */
void handshake_report_failure(struct tls *tls, const struct error *error);

/* Cancels what is under way, and frees all. It may be called again. */
void tls_end(struct tls *tls);

/* How many handshakes have begun and not ended. */
size_t handshakes_under_way(void);

/* When the latest step of any handshake ended, as now_ns() counts. */
int64_t handshakes_last_step_ns(void);

#endif
