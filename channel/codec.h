/*
 * One description of a message serves its sender and its receiver. A function such as
 * code_open_request() lists the fields of a struct once. Given an encoder it writes them into the
 * message, and given a decoder it fills them in from the message.
 *
 * Decoded strings and bytes point into the message's buffer. As with message.h, a fault marks the
 * message bad for good, so ask message_done() before using any field.
 */
#ifndef CHANNEL_CODEC_H
#define CHANNEL_CODEC_H

#include "channel/message.h"

struct codec {
	struct message *message;
	bool decoding;
};

#define ENCODER(to) ((struct codec){ .message = (to), .decoding = false })
#define DECODER(from) ((struct codec){ .message = (from), .decoding = true })

void code_u32(struct codec codec, uint32_t *value);
void code_u64(struct codec codec, uint64_t *value);
void code_bool(struct codec codec, bool *value);
void code_raw(struct codec codec, void *bytes, size_t size);
void code_string(struct codec codec, const char **string); /* which may be NULL */

/* Counted bytes. All of the view is sent, whatever has been read of it. */
void code_bytes(struct codec codec, struct message *view);

/* Marks the message bad unless the condition holds. */
void code_require(struct codec codec, bool condition);

/* A view, ready for reading, of what has been put into a message. */
struct message message_view(const struct message *written);

/* The same for what has been put into it since its position was start. Empty if it is bad. */
struct message message_since(const struct message *written, size_t start);

/* Puts a run of strings into room, and gives a view of it. */
struct message run_of_strings(struct message *room, const char *const *strings, size_t count);

#endif
