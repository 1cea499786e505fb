/* Keys for a program that does its own TLS. Here a key is only a name; the keeper does the rest. */
#include "lib/internal.h"

#include "channel/signing.h"
#include "lib/signing_link.h"

#include <string.h>

/* Room in a question for all but its public key and its message. */
#define QUESTION_OVERHEAD 1024

struct key {
	struct signing_link *link;
	struct key_name name;
	char identity[TLSSEP_MAX_NAME_SIZE];
	struct key_description description; /* points into answer */
	uint8_t answer[];
};

static bool ask(struct signing_link *link, struct signing_question *question,
                struct message *answer)
{
	size_t limit = SIGNING_MAX - QUESTION_OVERHEAD;
	size_t public_key_size = question->key.public_key.size;

	if (public_key_size > limit || question->message.size > limit - public_key_size)
		return fail(&last_error, TLSSEP_STATUS_LIMIT,
		            "a message and its public key may have %zu bytes together", limit);

	size_t size = QUESTION_OVERHEAD + public_key_size + question->message.size;
	AUTO_FREE uint8_t *buffer = malloc(size);
	if (!buffer)
		return fail_memory(&last_error);
	struct message encoded = MESSAGE(buffer, size);
	code_signing_question(ENCODER(&encoded), question);
	if (encoded.bad)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "the name of the identity or of the digest is too long");
	return signing_call(link, &encoded, answer);
}

static tlssep_status_t report_malformed(void)
{
	return report(TLSSEP_STATUS_LOST, "the decorator sent a malformed reply");
}

/* Keeps a copy of the answer, from its body on. */
static tlssep_status_t make_key(struct signing_link *link, const struct key_name *name,
                                const struct message *answer, tlssep_key_t *ret)
{
	size_t size = answer->size - answer->at;
	AUTO_FREE struct key *key = calloc(1, sizeof *key + size);

	if (!key)
		return report_errno("cannot open a key");
	memcpy(key->answer, answer->data + answer->at, size);
	struct message body = MESSAGE(key->answer, size);
	code_key_description(DECODER(&body), &key->description);
	if (!message_done(&body) || key->description.public_key.size == 0)
		return report_malformed();

	key->link = link;
	key->name.client = name->client;
	key->name.public_key = key->description.public_key;
	if (name->identity) {
		memcpy(key->identity, name->identity, strlen(name->identity) + 1);
		key->name.identity = key->identity;
	}
	ret->opaque = TAKE(key);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_key_open(tlssep_context_t *context, const char *identity, unsigned int flags,
                                const tlssep_bytes_t *public_key, tlssep_key_t *key)
{
	struct signing_question question = {
		.request = SIGNING_OPEN,
		.key = { .client = flags & TLSSEP_KEY_CLIENT, .identity = identity },
	};

	if (!key)
		return report(TLSSEP_STATUS_INVALID, "the key is NULL");
	key->opaque = NULL;
	if (flags & ~(unsigned)TLSSEP_KEY_CLIENT)
		return report(TLSSEP_STATUS_INVALID, "a flag is unknown, or is not for opening");
	if (public_key && (!public_key->data || public_key->size == 0))
		return report(TLSSEP_STATUS_INVALID, "the public key is empty");
	if (public_key)
		question.key.public_key = MESSAGE(public_key->data, public_key->size);

	struct context *open = context_of(context);
	if (!open)
		return last_error.status;
	struct signing_link *link = signing_link_of(open);
	if (!link)
		return last_error.status;
	AUTO_FREE uint8_t *buffer = malloc(SIGNING_MAX);
	if (!buffer)
		return report_errno("cannot open a key");
	struct message answer = MESSAGE(buffer, SIGNING_MAX);
	if (!ask(link, &question, &answer))
		return last_error.status;
	return make_key(link, &question.key, &answer, key);
}

static const struct key *key_of(const tlssep_key_t *key)
{
	if (key && key->opaque)
		return key->opaque;
	error_set(&last_error, TLSSEP_STATUS_INVALID, "the key is not open");
	return NULL;
}

tlssep_status_t tlssep_key_chain(const tlssep_key_t *key, tlssep_bytes_t *chain)
{
	const struct key *open = key_of(key);

	if (!open)
		return last_error.status;
	if (!chain)
		return report(TLSSEP_STATUS_INVALID, "the chain is NULL");
	*chain = (tlssep_bytes_t){ open->description.chain.data, open->description.chain.size };
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_key_sign(const tlssep_key_t *key, const char *digest, unsigned int flags,
                                const void *message, size_t message_size, void *signature,
                                size_t capacity, size_t *length)
{
	const struct key *open = key_of(key);
	uint8_t buffer[TLSSEP_MAX_SIGNATURE_SIZE + REPLY_MAX];
	struct message answer = MESSAGE(buffer, sizeof buffer);

	if (!open)
		return last_error.status;
	if (flags & ~(unsigned)TLSSEP_KEY_PSS)
		return report(TLSSEP_STATUS_INVALID, "a flag is unknown, or is not for signing");
	if (!message || !signature || !length)
		return report(TLSSEP_STATUS_INVALID,
		              "the message, the signature or its length is NULL");

	struct signing_question question = {
		.request = SIGNING_SIGN,
		.key = open->name,
		.digest = digest,
		.pss = flags & TLSSEP_KEY_PSS,
		.message = MESSAGE(message, message_size),
	};
	if (!ask(open->link, &question, &answer))
		return last_error.status;
	struct message made = get_bytes(&answer);
	if (!message_done(&answer))
		return report_malformed();
	*length = made.size;
	if (made.size > capacity)
		return report(TLSSEP_STATUS_LIMIT, "the signature needs %zu bytes", made.size);
	memcpy(signature, made.data, made.size);
	return TLSSEP_STATUS_OK;
}

tlssep_status_t tlssep_key_close(tlssep_key_t *key)
{
	if (!key)
		return report(TLSSEP_STATUS_INVALID, "the key is NULL");
	free(TAKE(key->opaque));
	return TLSSEP_STATUS_OK;
}
