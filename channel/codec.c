#include "channel/codec.h"

void code_raw(struct codec codec, void *bytes, size_t size)
{
	if (codec.decoding)
		get_raw(codec.message, bytes, size);
	else
		put_raw(codec.message, bytes, size);
}

void code_u32(struct codec codec, uint32_t *value)
{
	code_raw(codec, value, sizeof *value);
}

void code_u64(struct codec codec, uint64_t *value)
{
	code_raw(codec, value, sizeof *value);
}

void code_bool(struct codec codec, bool *value)
{
	if (codec.decoding)
		*value = get_u32(codec.message) != 0;
	else
		put_u32(codec.message, *value);
}

void code_string(struct codec codec, const char **string)
{
	if (codec.decoding)
		*string = get_string(codec.message);
	else
		put_string(codec.message, *string);
}

void code_bytes(struct codec codec, struct message *view)
{
	if (codec.decoding) {
		*view = get_bytes(codec.message);
		return;
	}
	code_require(codec, !view->bad);
	put_bytes(codec.message, view->data, view->size);
}

void code_require(struct codec codec, bool condition)
{
	if (!condition)
		codec.message->bad = true;
}

struct message message_view(const struct message *written)
{
	return (struct message){ .data = written->data, .size = written->at, .bad = written->bad };
}

struct message message_since(const struct message *written, size_t start)
{
	return written->bad ? MESSAGE(NULL, 0)
	                    : MESSAGE(written->data + start, written->at - start);
}

struct message run_of_strings(struct message *room, const char *const *strings, size_t count)
{
	size_t start = room->at;

	for (size_t i = 0; i < count; i++)
		put_string(room, strings[i]);
	return message_since(room, start);
}
