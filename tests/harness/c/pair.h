/* Connections with libtlssep at both ends, and checked reads and writes on any connection. */
#ifndef SUPPORT_PAIR_H
#define SUPPORT_PAIR_H

#include "tlssep.h"

struct pair {
	tlssep_desc_t client, server;
};

/* Begins a handshake with these flags; a client expects "localhost". */
void start(tlssep_context_t *context, int fd, unsigned int flags, tlssep_desc_t *desc);

/* Two blocking ends with the handshake done, over TCP or over the given sockets. */
void pair_open(tlssep_context_t *context, struct pair *pair);
void pair_open_on(tlssep_context_t *context, const int fds[2], struct pair *pair);

/* Sends a few bytes each way. */
void pair_talk(struct pair *pair);

/* Ends both halves cleanly, with nothing left to read. */
void pair_close(struct pair *pair);

/* Opens, talks and closes. */
void assert_context_works(tlssep_context_t *context);

void write_text(tlssep_desc_t *desc, const char *text);

/* Writes the start of payload() until a non-blocking connection is full, and tells how much. */
int write_until_full(tlssep_desc_t *desc);

/* These wait for the bytes or the clean end in either mode. */
void expect_bytes(tlssep_desc_t *desc, const void *bytes, int size);
void expect_text(tlssep_desc_t *desc, const char *text);
void expect_end(tlssep_desc_t *desc);

/* Reads a prefix of payload() up to the end of the stream, and gives the status there. */
tlssep_status_t read_payload_to_end(tlssep_desc_t *desc, int *total);

/* The status of a read, where no byte is expected. */
tlssep_status_t read_nothing(tlssep_desc_t *desc);

/* The status of a write of one byte. */
tlssep_status_t write_byte(tlssep_desc_t *desc);

#endif
