#include "decorator/load/identity.h"

#include "decorator/load/files.h"
#include "decorator/pki/memory.h"

void identity_files_wipe(struct identity_files *files)
{
	file_wipe(&files->certificate);
	file_wipe(&files->key);
	file_wipe(&files->pin_text);
}

void credential_clear(struct credential *credential)
{
	if (credential->hardware)
		hardware_close(credential->hardware, TAKE(credential->private));
	else
		EVP_PKEY_free(TAKE(credential->private));
	certificates_free(TAKE(credential->chain));
}

bool identity_read(const struct caller *caller, const struct identity *identity,
                   struct identity_files *ret, struct error *error)
{
	const char *key_path = file_with_key(identity), *pin_path = file_with_pin(identity);

	if (!file_read(caller, identity->certpath, FILE_PUBLIC, &ret->certificate, error))
		return false;
	/* A provider may keep a wrapped key in a file, which must be as safe as any other key's. */
	if (key_path && !file_read(caller, key_path, FILE_SECRET, &ret->key, error))
		return false;
	if (pin_path && !pin_version_of(pin_path, &ret->pin, error))
		return false;
	if (identity->pinpath)
		return file_read(caller, identity->pinpath, FILE_SECRET, &ret->pin_text, error);
	return true;
}

static struct pin_version *pin_or_null(struct credential *credential)
{
	return credential->pin.marker[0] ? &credential->pin : NULL;
}

bool identity_decode(const struct identity *identity, const struct identity_files *files,
                     struct hardware *hardware, const char *provider_config, struct credential *ret,
                     struct error *error)
{
	const char *key_name = identity->privkeypath;

	if (is_in_hardware(identity)) {
		key_name = "in hardware"; /* A URI may hold a PIN, so no message quotes one. */
		ret->hardware = hardware;
		ret->pin = files->pin;
		struct key_address address = { provider_config, identity->privkeypath,
			                       &files->pin_text, pin_or_null(ret) };

		ret->private = hardware_open(hardware, &address, error);
		if (!ret->private && error->status == TLSSEP_STATUS_IDENTITY)
			error_set(error, error->status,
			          "no provider could open the hardware key of %s: %s",
			          identity->certpath, error->text);
	} else {
		ret->private = decode_key(&files->key, error);
	}
	if (ret->private)
		ret->chain = decode_chain(&files->certificate, ret->private, key_name, error);
	if (!ret->chain)
		return memory_blame(identity->certpath, error);
	return true;
}

bool credential_current(const struct credential *credential, const char *certpath,
                        struct error *error)
{
	int64_t start = certificate_time(X509_get0_notBefore(leaf_of(credential)));
	int64_t end = certificate_time(X509_get0_notAfter(leaf_of(credential)));

	if (time(NULL) > end)
		return fail(error, TLSSEP_STATUS_IDENTITY, "our certificate %s expired on %s",
		            certpath, date_of(end).text);
	if (time(NULL) < start)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "our certificate %s is not valid until %s", certpath,
		            date_of(start).text);
	return true;
}

bool credential_sign(struct credential *credential, const struct signing *signing,
                     struct signature *ret, struct error *error)
{
	if (credential->hardware) {
		if (hardware_sign(credential->hardware, credential->private,
		                  pin_or_null(credential), signing, ret, error))
			return true;
	} else {
		if (make_signature(NULL, credential->private, signing, ret))
			return true;
		error_set(error, TLSSEP_STATUS_IDENTITY, "%s", openssl_cause());
	}
	error_set(error, error->status, "our key cannot sign: %s", error->text);
	return memory_blame("a signature", error);
}

bool check_staple(const struct file *file, const X509 *leaf, int64_t *ret_expires,
                  struct error *error)
{
	AUTO(OCSP_BASICRESP)
	response = decode_staple((const uint8_t *)file->data, (long)file->size);

	if (!response || file->size > UINT16_MAX / 2) {
		error_set(error, TLSSEP_STATUS_IDENTITY,
		          "%s is not a successful OCSP response in DER", file->path);
		return memory_blame(file->path, error);
	}
	for (int i = 0; i < OCSP_resp_count(response); i++) {
		OCSP_SINGLERESP *single = OCSP_resp_get0(response, i);
		ASN1_INTEGER *serial = NULL;

		OCSP_id_get0_info(NULL, NULL, NULL, &serial,
		                  (OCSP_CERTID *)OCSP_SINGLERESP_get0_id(single));
		if (ASN1_INTEGER_cmp(serial, X509_get0_serialNumber(leaf)) != 0)
			continue;
		if (!staple_current(single, ret_expires))
			return fail(error, TLSSEP_STATUS_IDENTITY,
			            "the OCSP response %s is not current", file->path);
		return true;
	}
	return fail(error, TLSSEP_STATUS_IDENTITY,
	            "the OCSP response %s is for another certificate", file->path);
}
