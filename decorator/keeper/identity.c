/* Reading an identity's files: its key, its chain and its staple. */
#include "decorator/keeper/keeper.h"

#include <openssl/ocsp.h>

static EVP_PKEY *read_key(const char *path, struct error *error)
{
	AUTO_FILE file = { 0 };

	return file_read(path, FILE_SECRET, &file, error) ? decode_key(&file, error) : NULL;
}

bool identity_read(const struct identity *identity, struct key *ret, struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!file_read(identity->certpath, FILE_PUBLIC, &file, error))
		return false;
	/* A URI may hold a PIN, so no message quotes one. */
	ret->in_hardware = identity->privkeypath[0] != '/';
	ret->private = ret->in_hardware ? hardware_open(identity, error)
	                                : read_key(identity->privkeypath, error);
	if (ret->private)
		ret->chain = decode_chain(&file, ret->private,
		                          ret->in_hardware ? "in hardware" : identity->privkeypath,
		                          error);
	return ret->chain;
}

void identity_free(struct key *key)
{
	hardware_enter(key);
	EVP_PKEY_free(TAKE(key->private));
	hardware_leave(key);
	certificates_free(TAKE(key->chain));
}

bool identity_current(const struct identity *identity, const struct key *key, struct error *error)
{
	const X509 *leaf = sk_X509_value(key->chain, 0);
	int64_t start = certificate_time(X509_get0_notBefore(leaf));
	int64_t end = certificate_time(X509_get0_notAfter(leaf));

	if (time(NULL) > end)
		return fail(error, TLSSEP_STATUS_IDENTITY, "our certificate %s expired on %s",
		            identity->certpath, date_of(end).text);
	if (time(NULL) < start)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "our certificate %s is not valid until %s", identity->certpath,
		            date_of(start).text);
	return true;
}

/* The client judges the response. We only hold back one that it is sure to refuse. */
bool identity_staple(const char *path, const struct key *key, struct file *ret,
                     int64_t *ret_expires, struct error *error)
{
	const X509 *leaf = sk_X509_value(key->chain, 0);

	if (!file_read(path, FILE_PUBLIC, ret, error))
		return false;
	AUTO(OCSP_BASICRESP) response = decode_staple((const uint8_t *)ret->data, (long)ret->size);
	if (!response || ret->size > UINT16_MAX / 2)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "%s is not a successful OCSP response in DER", path);

	for (int i = 0; i < OCSP_resp_count(response); i++) {
		OCSP_SINGLERESP *single = OCSP_resp_get0(response, i);
		ASN1_INTEGER *serial = NULL;

		OCSP_id_get0_info(NULL, NULL, NULL, &serial,
		                  (OCSP_CERTID *)OCSP_SINGLERESP_get0_id(single));
		if (ASN1_INTEGER_cmp(serial, X509_get0_serialNumber(leaf)) == 0)
			return staple_current(single, ret_expires) ||
			       fail(error, TLSSEP_STATUS_IDENTITY,
			            "the OCSP response %s is not current", path);
	}
	return fail(error, TLSSEP_STATUS_IDENTITY,
	            "the OCSP response %s is for another certificate", path);
}
