/*
 * SPDX-License-Identifier: ISC
 *
 * wget's TLS options as a tlssep_options_t. Its files travel as bytes.
 */
#include "wget.h"

#include "port.h"
#include "sha256.h"
#include "utils.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PIN_PREFIX "sha256//"
#define PEM_KEY_BEGIN "-----BEGIN PUBLIC KEY-----"

static bool refuse(const char *option, const char *why)
{
	logprintf(LOG_NOTQUIET, "ERROR: %s: %s.\n", option, why);
	return false;
}

static bool refuse_file(const char *option, const char *path, const char *why)
{
	logprintf(LOG_NOTQUIET, "ERROR: %s: %s: %s.\n", option, quote(path), why);
	return false;
}

/* Leaves a NUL after the bytes. An empty file is refused, for no bytes would mean no option. */
static bool append_file(const char *option, const char *path, tlssep_bytes_t *bytes)
{
	if (!path)
		return true;
	struct file_memory *file = wget_read_file(path);
	if (!file)
		return refuse_file(option, path, strerror(errno));

	size_t size = (size_t)file->length;
	bool fits = size > 0 && bytes->size + size < TLSSEP_MAX_SUPPLIED;

	if (fits) {
		char *all = xrealloc((void *)bytes->data, bytes->size + 1 + size + 1);

		if (bytes->size > 0)
			all[bytes->size++] = '\n';
		memcpy(all + bytes->size, file->content, size);
		bytes->size += size;
		all[bytes->size] = '\0';
		bytes->data = all;
	}
	wget_read_file_free(file);
	return fits || refuse_file(option, path, size ? "too much for libtlssep" : "it is empty");
}

static int is_hashed_certificate(const struct dirent *entry)
{
	return fnmatch("????????.[0-9]*", entry->d_name, 0) == 0;
}

static bool append_directory(const char *option, const char *path, tlssep_bytes_t *bytes)
{
	struct dirent **entries;
	size_t before = bytes->size;
	bool ok = true;

	if (!path)
		return true;
	int count = scandir(path, &entries, is_hashed_certificate, alphasort);
	if (count < 0)
		return refuse_file(option, path, strerror(errno));
	for (int i = 0; i < count; i++) {
		char *file = aprintf("%s/%s", path, entries[i]->d_name);

		/* Removing a CA often leaves its link behind. */
		if (ok && (access(file, F_OK) == 0 || errno != ENOENT))
			ok = append_file(option, file, bytes);
		free(file);
		free(entries[i]);
	}
	free(entries);
	return ok && (bytes->size > before ||
	              refuse_file(option, path, "no certificates; run openssl rehash"));
}

/* Turns a PEM key into DER in place, and leaves any other as it is. */
static bool decode_key(char *key, size_t *size)
{
	char *body = strstr(key, PEM_KEY_BEGIN);

	if (!body)
		return key[0] == '\x30'; /* a DER SEQUENCE */
	body += strlen(PEM_KEY_BEGIN);
	body[strcspn(body, "-")] = '\0';

	ssize_t decoded = wget_base64_decode(body, key, *size);
	*size = (size_t)decoded;
	return decoded > 0;
}

static bool translate_pins(const char *given, const char **ret)
{
	unsigned char digest[SHA256_DIGEST_SIZE];
	char encoded[BASE64_LENGTH(sizeof digest) + 1];
	tlssep_bytes_t key = { 0 };

	if (!given || strncmp(given, PIN_PREFIX, strlen(PIN_PREFIX)) == 0) {
		*ret = given;
		return true;
	}
	if (!append_file("--pinnedpubkey", given, &key))
		return false;

	bool ok = decode_key((char *)key.data, &key.size);

	if (ok) {
		sha256_buffer(key.data, key.size, digest);
		wget_base64_encode(digest, sizeof digest, encoded);
		*ret = aprintf(PIN_PREFIX "%s", encoded);
	}
	free((void *)key.data);
	return ok || refuse_file("--pinnedpubkey", given, "it is no public key in PEM or DER");
}

static bool translate_version(unsigned int *flags)
{
	switch (opt.secure_protocol) {
	case secure_protocol_tlsv1_3:
		*flags |= TLSSEP_TLS13;
		return true;
	case secure_protocol_auto:
	case secure_protocol_tlsv1_2:
	case secure_protocol_pfs:
		return true;
	default:
		return refuse("--secure-protocol", "libtlssep speaks nothing below TLS 1.2");
	}
}

bool translate_options(tlssep_options_t *ret)
{
	/* Beside a pin it only says "by this key, not by a CA", and the policy rules on that. */
	if (opt.check_cert != CHECK_CERT_ON && !opt.pinnedpubkey)
		return refuse("--no-check-certificate",
		              "libtlssep always verifies; give the server a stanza in tlssep.cfg");
	if (opt.tls_ciphers_string)
		return refuse("--ciphers", "with libtlssep, only tlssep.cfg chooses ciphers");

	return translate_version(&ret->flags) && translate_pins(opt.pinnedpubkey, &ret->pins) &&
	       append_file("--ca-certificate", opt.ca_cert, &ret->ca) &&
	       append_directory("--ca-directory", opt.ca_directory, &ret->ca) &&
	       append_file("--crl-file", opt.crl_file, &ret->crl) &&
	       append_file("--certificate", opt.cert_file ?: opt.private_key, &ret->certificate) &&
	       append_file("--private-key", opt.private_key ?: opt.cert_file, &ret->key);
}
