/*
 * Messages between our processes: all bounds arithmetic, and all passing of descriptors.
 *
 * Both ends are on one machine, so numbers are in its byte order. A put that does not fit or a get
 * that is not there marks the message bad for good, and gets then return zeros: decode everything,
 * then ask message_done() before using any of it.
 */
#ifndef CHANNEL_MESSAGE_H
#define CHANNEL_MESSAGE_H

#include "channel/error.h"

#define MESSAGE_MAX_FDS 3

struct message {
	uint8_t *data;
	size_t size; /* the capacity when writing, the length when reading */
	size_t at;
	bool bad;
};

#define MESSAGE(buffer, length) ((struct message){ .data = (uint8_t *)(buffer), .size = (length) })

/* Received descriptors, owned from the moment that they arrive. */
struct fds {
	int fd[MESSAGE_MAX_FDS];
	size_t count;
	bool dropped; /* some never arrived: we are out of descriptors, or there were too many */
};

#define AUTO_FDS __attribute__((cleanup(fds_close))) struct fds
void fds_close(struct fds *fds);

/* Steps over size bytes and returns them, for the caller to read or fill in; or NULL. */
uint8_t *message_claim(struct message *message, size_t size);

void put_u32(struct message *message, uint32_t value);
void put_u64(struct message *message, uint64_t value);
void put_raw(struct message *message, const void *bytes, size_t size);
void put_bytes(struct message *message, const void *bytes, size_t size); /* with their count */
void put_string(struct message *message, const char *string);            /* which may be NULL */
void put_strings(struct message *message, const char *const *strings, size_t count); /* as bytes */
void put_error(struct message *message, const struct error *error);

uint32_t get_u32(struct message *message);
uint64_t get_u64(struct message *message);
void get_raw(struct message *message, void *ret, size_t size);
struct message get_bytes(struct message *message); /* a view, valid as long as the buffer */
const char *get_string(struct message *message);   /* the same; never holds a NUL */

/* Every reply begins with a status. Reads it and, unless it is OK, the text that follows. */
MUST_CHECK bool get_success(struct message *reply, struct error *error);

/* Whether all that was read was there, and nothing is left. */
MUST_CHECK bool message_done(const struct message *message);

/* Sends what was put as one packet. Waits for room, and sets errno on failure. */
MUST_CHECK bool message_send(int socket, const struct message *message, const int *fds,
                             size_t fd_count);

/* The same, but at the deadline it fails with EAGAIN, or with ETOOMANYREFS. */
MUST_CHECK bool message_send_by(int socket, const struct message *message, const int *fds,
                                size_t fd_count, int64_t deadline);

/* Sends a packet that says nothing, and carries one descriptor. */
MUST_CHECK bool descriptor_send(int socket, int fd);

/*
 * Receives one packet into the message's buffer, and leaves it ready for reading. With ret_fds
 * NULL, descriptors are discarded. Sets errno on failure: EPIPE at the end of the stream.
 */
MUST_CHECK bool message_receive(int socket, struct message *message, struct fds *ret_fds,
                                int flags);

/* Receives what descriptor_send() sent. *ret is -1 if the descriptor did not arrive. */
MUST_CHECK bool descriptor_receive(int socket, int *ret);

#endif
