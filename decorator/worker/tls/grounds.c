#include "decorator/worker/tls/grounds.h"

#include <string.h>

uint64_t names_digest(const X509 *certificate)
{
	int extension = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1);
	struct digest digest = { { 0 } };
	struct error ignored;
	const uint8_t *subject;
	size_t subject_size;
	uint64_t start;

	if (!X509_NAME_get0_der(X509_get_subject_name(certificate), &subject, &subject_size) ||
	    !digest_add(&digest, subject, subject_size, &ignored))
		return 0;
	if (extension >= 0) {
		const ASN1_STRING *names =
			X509_EXTENSION_get_data(X509_get_ext(certificate, extension));

		if (!digest_add(&digest, ASN1_STRING_get0_data(names),
		                (size_t)ASN1_STRING_length(names), &ignored))
			return 0;
	}
	memcpy(&start, digest.bytes, sizeof start);
	return start;
}
