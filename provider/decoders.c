#include "provider/decoders.h"

#include "provider/identity.h"

#include <openssl/core_names.h>
#include <openssl/core_object.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

/* This keeps OpenSSL's own decoders off a reference. */
#define STRUCTURE "TlssepKeyReference"

/* A decoder returns one of these, unless it returns the result of the next step. */
enum { FAILED, NOT_OURS };

/*
 * Set while the first step passes a reference on. The second step takes no other input, so a call
 * that reads a key in DER never starts a decorator. The decorator itself reads keys in that way,
 * and has this provider too if the whole machine does.
 */
static _Thread_local bool passing_reference;

DEFINE_AUTO(BIO, BIO_free)
DEFINE_AUTO(BIO_METHOD, BIO_meth_free)

static void *decoder_new(void *core)
{
	return core;
}

static void decoder_free(void *core)
{
	(void)core;
}

struct input {
	const struct core *core;
	OSSL_CORE_BIO *in;
};

static int read_line(BIO *bio, char *ret, int capacity)
{
	const struct input *input = BIO_get_data(bio);

	return core_read_line(input->core, input->in, ret, capacity);
}

/* It may hold somebody else's private key. */
struct block {
	char *label, *headers;
	uint8_t *data;
	long size;
};

static void block_done(struct block *block)
{
	OPENSSL_free(block->label);
	OPENSSL_free(block->headers);
	OPENSSL_clear_free(block->data, (size_t)block->size);
}

/*
 * Takes exactly what OpenSSL's own PEM decoder would. Whichever of the two is tried last decides
 * where the search goes on in a file of several blocks.
 */
static bool read_block(struct input input, struct block *ret)
{
	AUTO(BIO_METHOD) method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tlssep input");
	if (!method || !BIO_meth_set_gets(method, read_line))
		return false;
	AUTO(BIO) bio = BIO_new(method);
	if (!bio)
		return false;
	BIO_set_data(bio, &input);
	BIO_set_init(bio, 1);

	ERR_set_mark();
	int found = PEM_read_bio(bio, &ret->label, &ret->headers, &ret->data, &ret->size);
	ERR_pop_to_mark();
	return found > 0;
}

static int decode_pem(const struct core *core, OSSL_CORE_BIO *in, int selection,
                      OSSL_CALLBACK *next, void *argument, OSSL_PASSPHRASE_CALLBACK *prompt,
                      void *prompt_argument)
{
	__attribute__((cleanup(block_done))) struct block block = { 0 };
	int kind = OSSL_OBJECT_PKEY;

	(void)prompt;
	(void)prompt_argument;
	if (!read_block((struct input){ core, in }, &block))
		return NOT_OURS;
	if (strcmp(block.label, REFERENCE_LABEL) != 0)
		return NOT_OURS;
	/* Otherwise OpenSSL would load a real key that hides under this label. */
	if (!is_reference(block.data, (size_t)block.size)) {
		core_report(core, TLSSEP_STATUS_INVALID, "this is no tlssep key reference");
		return FAILED;
	}

	OSSL_PARAM object[] = {
		OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &kind),
		OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_STRUCTURE, STRUCTURE, 0),
		OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_DATA, block.data, (size_t)block.size),
		OSSL_PARAM_END,
	};
	core_forget_report();
	passing_reference = true;
	int result = next(object, argument);
	passing_reference = false;

	/* OSSL_STORE, which selects nothing, has by now discarded the errors of the second step. */
	if (selection == 0)
		core_repeat_report(core);
	return result;
}

/* OpenSSL passes the stand-in on to our key management for its type. */
static int offer(struct standin *standin, OSSL_CALLBACK *next, void *argument)
{
	char *type = (char *)EVP_PKEY_get0_type_name(standin->public);
	int kind = OSSL_OBJECT_PKEY;
	OSSL_PARAM object[] = {
		OSSL_PARAM_int(OSSL_OBJECT_PARAM_TYPE, &kind),
		OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE, type, 0),
		OSSL_PARAM_octet_string(OSSL_OBJECT_PARAM_REFERENCE, standin, sizeof *standin),
		OSSL_PARAM_END,
	};

	int result = next(object, argument);
	standin_done(standin);
	return result;
}

static int decode_der(const struct core *core, OSSL_CORE_BIO *in, int selection,
                      OSSL_CALLBACK *next, void *argument, OSSL_PASSPHRASE_CALLBACK *prompt,
                      void *prompt_argument)
{
	uint8_t untrusted[REFERENCE_MAX + 1];
	struct reference reference;
	struct standin standin;
	struct error error;

	(void)selection;
	(void)prompt;
	(void)prompt_argument;
	if (!passing_reference)
		return NOT_OURS;
	passing_reference = false;
	size_t size = core_read(core, in, untrusted, sizeof untrusted);
	if (!reference_decode(untrusted, size, &reference, &error)) {
		core_report(core, error.status, error.text);
		return FAILED;
	}
	if (!core->follows_ordinary_keys) {
		core_report(
			core, TLSSEP_STATUS_CONFIG,
			"OpenSSL must activate the provider default before the provider tlssep");
		return FAILED;
	}
	if (!identity_open(core, &reference, &standin))
		return FAILED;
	return offer(&standin, next, argument);
}

/* A selection of 0 asks for anything. */
static int wants_private_key(void *core, int selection)
{
	(void)core;
	return selection == 0 || (selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY) != 0;
}

/* OpenSSL would call this only to move the key to another provider. */
static int cannot_export(void *core, const void *reference, size_t size, OSSL_CALLBACK *callback,
                         void *argument)
{
	(void)core;
	(void)reference;
	(void)size;
	(void)callback;
	(void)argument;
	return 0;
}

static const OSSL_DISPATCH pem_functions[] = {
	DISPATCH(OSSL_FUNC_DECODER_NEWCTX, decoder_new),
	DISPATCH(OSSL_FUNC_DECODER_FREECTX, decoder_free),
	DISPATCH(OSSL_FUNC_DECODER_DOES_SELECTION, wants_private_key),
	DISPATCH(OSSL_FUNC_DECODER_DECODE, decode_pem),
	{ 0, NULL },
};

static const OSSL_DISPATCH der_functions[] = {
	DISPATCH(OSSL_FUNC_DECODER_NEWCTX, decoder_new),
	DISPATCH(OSSL_FUNC_DECODER_FREECTX, decoder_free),
	DISPATCH(OSSL_FUNC_DECODER_DOES_SELECTION, wants_private_key),
	DISPATCH(OSSL_FUNC_DECODER_DECODE, decode_der),
	DISPATCH(OSSL_FUNC_DECODER_EXPORT_OBJECT, cannot_export),
	{ 0, NULL },
};

const OSSL_ALGORITHM decoders[] = {
	{ "DER", STANDIN_PROPERTY ",input=pem", pem_functions, NULL },
	{ STANDIN_NAME, STANDIN_PROPERTY ",input=der,structure=" STRUCTURE, der_functions, NULL },
	{ NULL, NULL, NULL, NULL },
};
