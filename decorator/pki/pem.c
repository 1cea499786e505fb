/*
 * Certificates and keys from files as people save them. OpenSSL decodes the base64 and the DER. We
 * only find the blocks, because its PEM reader passes in silence over one that is indented, joined
 * to the last, or damaged, and so gives a shorter chain than the file holds.
 */
#include "decorator/pki/pem.h"

#include <openssl/pkcs12.h>
#include <stdio.h>
#include <string.h>

#define BEGIN "-----BEGIN "
#define END "-----END "
#define DASHES "-----"

DEFINE_AUTO(EVP_ENCODE_CTX, EVP_ENCODE_CTX_free)
DEFINE_AUTO(PKCS7, PKCS7_free)
DEFINE_AUTO(PKCS12, PKCS12_free)
DEFINE_AUTO(X509_SIG, X509_SIG_free)

struct block {
	const char *start, *body, *end;
	char label[64];
};

#define fail_file(error, file, format, ...) \
	fail(error, TLSSEP_STATUS_IDENTITY, "%s" format, (file)->path, ##__VA_ARGS__)
#define fail_line(error, file, at, format, ...) \
	fail_file(error, file, ":%u: " format, line_of(file, at), ##__VA_ARGS__)

void file_wipe(struct file *file)
{
	if (file->data)
		explicit_bzero(file->data, file->size);
	free(TAKE(file->data));
}

static unsigned line_of(const struct file *file, const char *at)
{
	unsigned line = 1;

	for (const char *c = file->data; c < at; c++)
		if (*c == '\n' || (*c == '\r' && c[1] != '\n'))
			line++;
	return line;
}

static const char *find(const char *from, const char *to, const char *text)
{
	return memmem(from, (size_t)(to - from), text, strlen(text));
}

static bool commented_out(const struct file *file, const char *at)
{
	while (at > file->data && (at[-1] == ' ' || at[-1] == '\t'))
		at--;
	return at > file->data && (at[-1] == '#' || at[-1] == ';');
}

/* Steps to the block after *block. At the end of the file, its start is NULL. */
static bool next_block(const struct file *file, struct block *block, struct error *error)
{
	const char *limit = file->data + file->size;

	do {
		const char *from = block->end ? block->end + strlen(END) : file->data;
		const char *start = find(from, limit, BEGIN);
		const char *stray = find(from, start ?: limit, END);

		block->start = start;
		if (!stray)
			stray = find(from, start ?: limit, "BEGIN CERTIFICATE");
		if (stray)
			return fail_line(error, file, stray,
			                 "a block's BEGIN line is missing or damaged");
		if (!start)
			return true;
		const char *label = start + strlen(BEGIN), *dashes = find(label, limit, DASHES);
		if (!dashes || (size_t)(dashes - label) >= sizeof block->label)
			return fail_line(error, file, start, "the BEGIN line is damaged");
		(void)snprintf(block->label, sizeof block->label, "%.*s", (int)(dashes - label),
		               label);
		block->body = dashes + strlen(DASHES);
		block->end = find(block->body, limit, END);
		if (!block->end || find(block->body, block->end, BEGIN))
			return fail_line(error, file, start,
			                 "the block has no END line; is it cut short?");
	} while (commented_out(file, block->start));
	return true;
}

static bool unwrap(const struct file *file, const struct block *block, struct file *ret,
                   struct error *error)
{
	int size = (int)(block->end - block->body), first = 0, last = 0;
	AUTO(EVP_ENCODE_CTX) decoder = EVP_ENCODE_CTX_new();

	*ret = (struct file){ file->path, malloc((size_t)size + 1), (size_t)size };
	if (!decoder || !ret->data)
		return fail_memory(error);
	EVP_DecodeInit(decoder);
	/* The decoder takes a dash for the end of its input. */
	if (memchr(block->body, '-', (size_t)size) ||
	    EVP_DecodeUpdate(decoder, (uint8_t *)ret->data, &first, (uint8_t *)block->body, size) <
	            0 ||
	    EVP_DecodeFinal(decoder, (uint8_t *)ret->data + first, &last) < 0)
		return fail_line(error, file, block->start, "the block is not valid base64");
	ret->size = (size_t)first + (size_t)last;
	return true;
}

#define DECODE(function, der) \
	function(NULL, &(const uint8_t *){ (const uint8_t *)(der)->data }, (long)(der)->size)

static bool fail_unknown(const struct file *file, const char *wanted, struct error *error)
{
	AUTO(PKCS12) bundle = DECODE(d2i_PKCS12, file);

	if (file->size == 0)
		return fail_file(error, file, " is empty");
	if (bundle)
		return fail_file(
			error, file,
			" is PKCS#12; convert it with: openssl pkcs12 -noenc -in FILE -out NEW.pem "
			"(add -legacy for an old one)");
	if (memmem(file->data, file->size, "B\0E\0G\0I\0N", 9))
		return fail_file(error, file, " is UTF-16; save it as UTF-8");
	if (find(file->data, file->data + file->size, "CERTIFICATE REQUEST-----"))
		return fail_file(error, file, " holds a certificate request, and no %s", wanted);
	return fail_file(error, file, " holds no %s, in PEM or DER", wanted);
}

/* Takes certificates end to end, or a PKCS#7 bundle of them. */
static bool add_der(void *stack, const char *label, const struct file *der)
{
	const uint8_t *at = (const uint8_t *)der->data, *end = at + der->size;

	for (;;) {
		AUTO(X509) certificate = NULL;

		if (strcmp(label, "TRUSTED CERTIFICATE") == 0)
			certificate = d2i_X509_AUX(NULL, &at, end - at);
		else
			certificate = d2i_X509(NULL, &at, end - at);
		if (!certificate)
			break;
		if (!X509_add_cert(stack, certificate, X509_ADD_FLAG_UP_REF))
			return false;
		if (at == end)
			return true;
	}

	AUTO(PKCS7) bundle = DECODE(d2i_PKCS7, der);
	return bundle && PKCS7_type_is_signed(bundle) && bundle->d.sign &&
	       X509_add_certs(stack, bundle->d.sign->cert, X509_ADD_FLAG_UP_REF);
}

static bool ends_with(const char *label, const char *end)
{
	return strlen(label) >= strlen(end) &&
	       strcmp(label + strlen(label) - strlen(end), end) == 0;
}

/* Calls handle for each block whose label ends in one of these two, until it fails. */
static bool each_block(const struct file *file, const char *label, const char *other_label,
                       block_handler *handle, void *argument, struct error *error)
{
	for (struct block block = { 0 }; next_block(file, &block, error);) {
		AUTO_FILE der = { 0 };

		if (!block.start)
			return true;
		if (!ends_with(block.label, label) && !ends_with(block.label, other_label))
			continue;
		if (!unwrap(file, &block, &der, error))
			return false;
		if (!handle(argument, block.label, &der))
			return fail_line(error, file, block.start, "the block is not a valid %s",
			                 strcmp(label, "CRL") == 0 ? label : "certificate");
	}
	return false;
}

bool each_certificate_block(const struct file *file, block_handler *handle, void *argument,
                            struct error *error)
{
	return each_block(file, "CERTIFICATE", "PKCS7", handle, argument, error);
}

certificates *decode_certificates(const struct file *file, struct error *error)
{
	AUTO(certificates) stack = sk_X509_new_null();

	if (!stack) {
		fail_memory(error);
		return NULL;
	}
	if (!each_certificate_block(file, add_der, stack, error))
		return NULL;
	if (sk_X509_num(stack) > 0 || (add_der(stack, "", file) && sk_X509_num(stack) > 0))
		return TAKE(stack);
	if (sk_X509_num(stack) > 0)
		fail_file(error, file, " has something else after its DER certificates");
	else
		fail_unknown(file, "certificate", error);
	return NULL;
}

static bool add_crl(void *stack, const char *label, const struct file *der)
{
	(void)label;
	const uint8_t *at = (const uint8_t *)der->data, *end = at + der->size;

	do {
		AUTO(X509_CRL) crl = d2i_X509_CRL(NULL, &at, end - at);

		if (!crl || !sk_X509_CRL_push(stack, crl))
			return false;
		crl = NULL;
	} while (at < end);
	return true;
}

crls *decode_crls(const struct file *file, struct error *error)
{
	AUTO(crls) stack = sk_X509_CRL_new_null();

	if (!stack) {
		fail_memory(error);
		return NULL;
	}
	if (!each_block(file, "CRL", "CRL", add_crl, stack, error))
		return NULL;
	if (sk_X509_CRL_num(stack) == 0 && !add_crl(stack, "", file)) {
		fail_unknown(file, "CRL", error);
		return NULL;
	}
	return TAKE(stack);
}

static bool fail_encrypted(const struct file *file, struct error *error)
{
	return fail_file(error, file,
	                 " is encrypted, and the decorator never asks for a passphrase; decrypt it "
	                 "with: openssl pkey -in FILE -out NEW.key");
}

static bool find_key(const struct file *file, struct file *ret_der, struct error *error)
{
	for (struct block block = { 0 }; next_block(file, &block, error);) {
		if (!block.start)
			return true;
		if (!ends_with(block.label, "PRIVATE KEY"))
			continue;
		if (find(block.start, block.end, "ENCRYPTED ") ||
		    find(block.start, block.end, "4,ENCRYPTED"))
			return fail_encrypted(file, error);
		if (strcmp(block.label, "OPENSSH PRIVATE KEY") == 0)
			return fail_file(error, file,
			                 " is an OpenSSH key; convert it with: ssh-keygen -p -m "
			                 "PKCS8 -f FILE");
		if (ret_der->data)
			return fail_line(error, file, block.start,
			                 "a second private key; keep only one");
		if (!unwrap(file, &block, ret_der, error))
			return false;
	}
	return false;
}

EVP_PKEY *decode_key(const struct file *file, struct error *error)
{
	AUTO_FILE unwrapped = { 0 };

	if (!find_key(file, &unwrapped, error))
		return NULL;
	const struct file *der = unwrapped.data ? &unwrapped : file;
	AUTO(X509_SIG) encrypted = DECODE(d2i_X509_SIG, der);
	EVP_PKEY *key = encrypted ? NULL : DECODE(d2i_AutoPrivateKey, der);

	if (encrypted)
		fail_encrypted(file, error);
	else if (!key && unwrapped.data)
		fail_file(error, file,
		          " holds a private key that is damaged or of an unknown type");
	else if (!key)
		fail_unknown(file, "private key", error);
	return key;
}
