#include "channel/reference.h"

#include <string.h>

#define MAGIC "tlssep key reference"
#define VERSION 1

enum { INTEGER = 0x02, ENUMERATED = 0x0a, UTF8_STRING = 0x0c, SEQUENCE = 0x30 };

/* A length below 128 is its own byte. A greater one follows one of these. */
enum { LENGTH_IN_ONE_BYTE = 0x81, LENGTH_IN_TWO_BYTES = 0x82 };

static void put_byte(struct message *out, size_t value)
{
	put_raw(out, &(uint8_t){ (uint8_t)value }, 1);
}

static void put_element(struct message *out, uint8_t tag, const void *content, size_t size)
{
	put_byte(out, tag);
	if (size > UINT8_MAX) {
		put_byte(out, LENGTH_IN_TWO_BYTES);
		put_byte(out, size >> 8);
	} else if (size > INT8_MAX) {
		put_byte(out, LENGTH_IN_ONE_BYTE);
	}
	put_byte(out, size);
	put_raw(out, content, size);
}

void reference_encode(const struct reference *reference, struct message *out)
{
	uint8_t buffer[REFERENCE_MAX];
	struct message fields = MESSAGE(buffer, sizeof buffer);

	put_element(&fields, UTF8_STRING, MAGIC, strlen(MAGIC));
	put_element(&fields, INTEGER, &(uint8_t){ VERSION }, 1);
	put_element(&fields, ENUMERATED, &(uint8_t){ reference->client ? 1 : 0 }, 1);
	put_element(&fields, UTF8_STRING, reference->profile, strlen(reference->profile));
	put_element(&fields, UTF8_STRING, reference->identity, strlen(reference->identity));
	put_element(out, SEQUENCE, buffer, fields.at);
}

static size_t get_byte(struct message *untrusted)
{
	uint8_t byte;

	get_raw(untrusted, &byte, 1);
	return byte;
}

/* Steps over an element's tag and length, and returns the length. */
static size_t get_heading(struct message *untrusted, uint8_t tag)
{
	if (get_byte(untrusted) != tag)
		untrusted->bad = true;

	size_t first = get_byte(untrusted);
	if (first == LENGTH_IN_ONE_BYTE)
		return get_byte(untrusted);
	if (first == LENGTH_IN_TWO_BYTES) {
		size_t high = get_byte(untrusted);

		return high << 8 | get_byte(untrusted);
	}
	return first;
}

static size_t get_number(struct message *untrusted, uint8_t tag)
{
	if (get_heading(untrusted, tag) != 1)
		untrusted->bad = true;
	return get_byte(untrusted);
}

static void get_text(struct message *untrusted, char ret[static TLSSEP_MAX_NAME_SIZE])
{
	size_t size = get_heading(untrusted, UTF8_STRING);

	if (size >= TLSSEP_MAX_NAME_SIZE) {
		untrusted->bad = true;
		size = 0;
	}
	get_raw(untrusted, ret, size);
	ret[size] = '\0';
}

static bool get_magic(struct message *untrusted)
{
	char magic[TLSSEP_MAX_NAME_SIZE];

	get_heading(untrusted, SEQUENCE);
	get_text(untrusted, magic);
	return strcmp(magic, MAGIC) == 0;
}

bool is_reference(const uint8_t *untrusted, size_t size)
{
	return get_magic(&MESSAGE(untrusted, size));
}

/* DER has one encoding for each value, so this comparison finds every fault that is left. */
static bool encodes_as(const struct reference *reference, const uint8_t *untrusted, size_t size)
{
	uint8_t buffer[REFERENCE_MAX];
	struct message again = MESSAGE(buffer, sizeof buffer);

	reference_encode(reference, &again);
	return again.at == size && memcmp(buffer, untrusted, size) == 0;
}

bool reference_decode(const uint8_t *untrusted, size_t size, struct reference *ret,
                      struct error *error)
{
	struct message fields = MESSAGE(untrusted, size);
	struct reference reference = { .client = false };

	if (!get_magic(&fields))
		return fail(error, TLSSEP_STATUS_IDENTITY, "this is no tlssep key reference");
	size_t version = get_number(&fields, INTEGER);
	if (!fields.bad && version != VERSION)
		return fail(
			error, TLSSEP_STATUS_VERSION,
			"the key reference has format %zu, and this release knows only format %d",
			version, VERSION);

	reference.client = get_number(&fields, ENUMERATED) == 1;
	get_text(&fields, reference.profile);
	get_text(&fields, reference.identity);
	if (!encodes_as(&reference, untrusted, size))
		return fail(error, TLSSEP_STATUS_IDENTITY, "the key reference is damaged");
	*ret = reference;
	return true;
}
