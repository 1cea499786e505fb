#include "decorator/pki/bundle.h"

#include <string.h>

DEFINE_AUTO(X509_NAME, X509_NAME_free)

/* Takes the DER, even if it fails. */
static bool add(struct bundle *bundle, const X509_NAME *subject, uint8_t *der, size_t size)
{
	int hashed = 0;
	uint32_t hash = (uint32_t)X509_NAME_hash_ex(subject, NULL, NULL, &hashed);

	if (bundle->count == bundle->capacity) {
		size_t capacity = 2 * bundle->capacity + 1;
		struct anchor *grown = reallocarray(bundle->item, capacity, sizeof *grown);

		if (grown)
			*bundle = (struct bundle){ grown, bundle->count, capacity };
	}
	if (!der || !hashed || bundle->count == bundle->capacity) {
		OPENSSL_free(der);
		return false;
	}
	bundle->item[bundle->count++] = (struct anchor){ hash, size, der };
	return true;
}

bool bundle_decode(struct bundle *bundle, const struct file *file, struct error *error)
{
	AUTO(certificates) stack = decode_certificates(file, error);

	if (!stack)
		return false;
	for (int i = 0; i < sk_X509_num(stack); i++) {
		const X509 *certificate = sk_X509_value(stack, i);
		uint8_t *der = NULL;
		int size = i2d_X509_AUX(certificate, &der);

		if (!add(bundle, X509_get_subject_name(certificate), der, (size_t)size))
			return fail_memory(error);
	}
	return true;
}

/* The subject is the fourth SEQUENCE in the signed part, after the algorithm, issuer and dates. */
static X509_NAME *subject_of(const uint8_t *at, const uint8_t *end)
{
	int tag, class, sequences = 0;
	long length;

	for (int depth = 0; depth < 2; depth++)
		if (ASN1_get_object(&at, &length, &tag, &class, end - at) != V_ASN1_CONSTRUCTED)
			return NULL;
	while (sequences < 3) {
		if (ASN1_get_object(&at, &length, &tag, &class, end - at) & ASN1_FAULT)
			return NULL;
		at += length;
		if (class == V_ASN1_UNIVERSAL && tag == V_ASN1_SEQUENCE)
			sequences++;
	}
	return d2i_X509_NAME(NULL, &at, end - at);
}

static bool skim_block(void *bundle, const char *label, const struct file *der)
{
	const uint8_t *start = (const uint8_t *)der->data;
	AUTO(X509_NAME) subject = subject_of(start, start + der->size);

	(void)label;
	return subject && add(bundle, subject, OPENSSL_memdup(start, der->size), der->size);
}

bool bundle_skim(struct bundle *bundle, const struct file *file, struct error *error)
{
	struct error ignored;

	if (each_certificate_block(file, skim_block, bundle, &ignored) && bundle->count > 0)
		return true;
	bundle_clear(bundle);
	return bundle_decode(bundle, file, error);
}

void bundle_put(const struct bundle *bundle, uint32_t hash, struct message *message)
{
	for (size_t i = 0; i < bundle->count; i++)
		if (bundle->item[i].hash == hash)
			put_bytes(message, bundle->item[i].der, bundle->item[i].size);
}

void bundle_clear(struct bundle *bundle)
{
	for (size_t i = 0; i < bundle->count; i++)
		OPENSSL_free(bundle->item[i].der);
	free(bundle->item);
	*bundle = (struct bundle){ .item = NULL };
}
