#include "decorator/pki/crl.h"

#include <openssl/sha.h>
#include <openssl/x509v3.h>
#include <string.h>

typedef uint8_t der_bytes;

static void der_free(der_bytes *der)
{
	OPENSSL_free(der);
}

DEFINE_AUTO(der_bytes, der_free)
DEFINE_AUTO(ASN1_ENUMERATED, ASN1_ENUMERATED_free)
DEFINE_AUTO(ISSUING_DIST_POINT, ISSUING_DIST_POINT_free)

/* Returns what kind of CRL this is, or NULL if it is a kind that we support. */
static const char *unsupported_kind(X509_CRL *list)
{
	const STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(list);
	AUTO(ISSUING_DIST_POINT)
	scope = X509_CRL_get_ext_d2i(list, NID_issuing_distribution_point, NULL, NULL);

	if (X509_CRL_get_ext_by_NID(list, NID_delta_crl, -1) >= 0)
		return "a delta CRL";
	if (scope && scope->indirectCRL > 0)
		return "an indirect CRL";
	if (scope && scope->onlysomereasons)
		return "a CRL that is split by reason";
	for (int i = 0; i < sk_X509_REVOKED_num(entries); i++) {
		const X509_REVOKED *entry = sk_X509_REVOKED_value(entries, i);

		if (X509_REVOKED_get_ext_by_NID(entry, NID_certificate_issuer, -1) >= 0)
			return "an indirect CRL";
		if (X509_REVOKED_get_ext_by_critical(entry, 1, -1) >= 0)
			return "a CRL with a critical extension in an entry";
	}
	return NULL;
}

bool crl_check_kind(X509_CRL *list, const char *path, struct error *error)
{
	const char *kind = unsupported_kind(list);

	if (kind)
		return fail(error, TLSSEP_STATUS_CONFIG,
		            "%s holds %s, which is not supported; use the issuer's complete CRL",
		            path, kind);
	return true;
}

bool serial_digest(const ASN1_INTEGER *serial, struct digest *ret)
{
	AUTO(der_bytes) der = NULL;
	int size = i2d_ASN1_INTEGER(serial, &der);

	return size > 0 && SHA256(der, (size_t)size, ret->bytes);
}

int compare_serials(const void *first, const void *second)
{
	return memcmp(first, second, sizeof(struct digest));
}

static bool add_field(struct file *index, const void *bytes, size_t size)
{
	size_t room = sizeof(uint32_t) + size;
	char *grown = realloc(index->data, index->size + room);

	if (!grown)
		return false;
	put_bytes(&MESSAGE(grown + index->size, room), bytes, size);
	index->data = grown;
	index->size += room;
	return true;
}

/* Such an entry says that a hold on the certificate has been lifted. */
static bool is_removal(const X509_REVOKED *entry)
{
	AUTO(ASN1_ENUMERATED) reason = X509_REVOKED_get_ext_d2i(entry, NID_crl_reason, NULL, NULL);

	return reason && ASN1_ENUMERATED_get(reason) == CRL_REASON_REMOVE_FROM_CRL;
}

/* Removes the entries from the CRL, and returns their sorted serials; or NULL. */
static struct digest *take_serials(X509_CRL *list, size_t *ret_count)
{
	STACK_OF(X509_REVOKED) *entries = X509_CRL_get_REVOKED(list);
	size_t room = (size_t)MAX(sk_X509_REVOKED_num(entries), 1), count = 0;
	AUTO_FREE struct digest *serials = calloc(room, sizeof *serials);

	if (!serials)
		return NULL;
	while (sk_X509_REVOKED_num(entries) > 0) {
		const X509_REVOKED *entry =
			sk_X509_REVOKED_value(entries, sk_X509_REVOKED_num(entries) - 1);

		if (!serial_digest(X509_REVOKED_get0_serialNumber(entry), &serials[count]))
			return NULL;
		if (!is_removal(entry))
			count++;
		X509_REVOKED_free(sk_X509_REVOKED_pop(entries));
	}
	qsort(serials, count, sizeof *serials, compare_serials);
	*ret_count = count;
	return TAKE(serials);
}

/* Fails only for lack of memory. */
static bool add_crl(struct file *index, X509_CRL *list)
{
	AUTO(der_bytes) whole = NULL;
	AUTO(der_bytes) header = NULL;
	int whole_size = i2d_X509_CRL(list, &whole), tag, class;
	const uint8_t *body = whole;
	long body_size;
	size_t count;

	if (whole_size <= 0 ||
	    ASN1_get_object(&body, &body_size, &tag, &class, whole_size) & ASN1_FAULT)
		return false;
	AUTO_FREE struct digest *serials = take_serials(list, &count);
	if (!serials)
		return false;

	/* Without this call, OpenSSL would write the bytes that it read, entries and all. */
	if (i2d_re_X509_CRL_tbs(list, NULL) <= 0)
		return false;
	int header_size = i2d_X509_CRL(list, &header);
	if (header_size <= 0)
		return false;
	return add_field(index, header, (size_t)header_size) &&
	       add_field(index, body, (size_t)body_size) &&
	       add_field(index, serials, count * sizeof *serials);
}

bool crl_index_make(const struct file *file, struct file *ret, struct error *error)
{
	AUTO(crls) lists = decode_crls(file, error);

	*ret = (struct file){ .path = file->path };
	if (!lists)
		return false;
	for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
		X509_CRL *list = sk_X509_CRL_value(lists, i);

		if (!crl_check_kind(list, file->path, error))
			return false;
		if (!add_crl(ret, list))
			return fail_memory(error);
	}
	return true;
}
