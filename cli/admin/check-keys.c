#include "cli/admin/check-keys.h"

#include "cli/admin/known-anchors.h"
#include "cli/admin/rehearsal.h"
#include "decorator/policy/select.h"

#include <openssl/x509v3.h>
#include <string.h>

static bool has_issuer(const struct inspection *inspection, const struct strings *paths,
                       X509 *certificate)
{
	static uint8_t buffer[CHAIN_MAX_BYTES];
	uint32_t hash =
		(uint32_t)X509_NAME_hash_ex(X509_get_issuer_name(certificate), NULL, NULL, NULL);
	struct error ignored;

	for (size_t i = 0; i < paths->count; i++) {
		struct message found = MESSAGE(buffer, sizeof buffer);

		if (find_anchors(inspection->caller, paths->item[i], hash, &found, &ignored) &&
		    found.at > 0)
			return true;
	}
	return false;
}

static void check_chain(const struct inspection *inspection, const struct stanza *stanza,
                        const char *path, const certificates *chain)
{
	const struct strings system = { .item = (const char *[]){ SYSTEM_TRUST }, .count = 1 };
	int count = sk_X509_num(chain);

	for (int i = 0; i < count; i++) {
		X509 *certificate = sk_X509_value(chain, i), *next = sk_X509_value(chain, i + 1);
		int64_t end = certificate_time(X509_get0_notAfter(certificate));

		if (end < inspection->horizon)
			finding(WARNING, stanza->place, "certificate %d of %s %s on %s", i + 1,
			        path, end < time(NULL) ? "expired" : "expires", date_of(end).text);
		if (next && X509_verify(certificate, X509_get0_pubkey(next)) != 1)
			finding(WARNING, stanza->place,
			        "in %s, certificate %d is not the issuer of certificate %d", path,
			        i + 2, i + 1);
		/* Only a note, since a private root need not be on this machine. */
		if (!next && X509_self_signed(certificate, 0) != 1 &&
		    !has_issuer(inspection, &stanza->capath, certificate) &&
		    !has_issuer(inspection, &stanza->client_capath, certificate) &&
		    !has_issuer(inspection, &system, certificate))
			finding(NOTE, stanza->place,
			        "%s leads to no CA known here: is an intermediate missing?", path);
	}
}

static bool covers(X509 *leaf, const char *host)
{
	char sample[TLSSEP_MAX_NAME_SIZE + 16];

	if (*host == '*')
		snprintf(sample, sizeof sample, "any-label%s", host + 1);
	else
		snprintf(sample, sizeof sample, "%s", host);
	return X509_check_host(leaf, sample, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1 ||
	       X509_check_ip_asc(leaf, host, 0) == 1;
}

static void check_leaf(struct place place, const struct identity *identity, enum role role,
                       X509 *leaf)
{
	bool server = role == ROLE_SERVER;

	if (X509_check_purpose(leaf, server ? X509_PURPOSE_SSL_SERVER : X509_PURPOSE_SSL_CLIENT,
	                       0) != 1)
		finding(ERROR, place, "%s is not for a TLS %s", identity->certpath,
		        server ? "server" : "client");
	if (server && X509_get_ext_by_NID(leaf, NID_subject_alt_name, -1) < 0)
		finding(WARNING, place,
		        "%s has no alternative names, and clients ignore the common name",
		        identity->certpath);
	for (size_t i = 0; server && i < identity->hosts.count; i++)
		if (!covers(leaf, identity->hosts.item[i]))
			finding(WARNING, identity->hosts.place, "%s is not for %s",
			        identity->certpath, identity->hosts.item[i]);
}

static void check_ocsp(const struct inspection *inspection, struct place place, const char *path,
                       const X509 *leaf)
{
	AUTO_FILE staple = { 0 };
	struct error error;
	int64_t expires;

	if (!file_read(inspection->caller, path, FILE_PUBLIC, &staple, &error) ||
	    !check_staple(&staple, leaf, &expires, &error))
		finding(WARNING, place, "%s", error.text);
}

/* Returns the type of its key, or 0 if it does not load. */
static int check_identity(const struct inspection *inspection, const struct stanza *stanza,
                          const struct identity *identity, enum role role)
{
	AUTO_IDENTITY_FILES files = { 0 };
	AUTO_CREDENTIAL credential = { 0 };
	struct error error;

	if (!identity_read(inspection->caller, identity, &files, &error) ||
	    !identity_decode(identity, &files, inspection->hardware,
	                     inspection->policy->globals.provider_config, &credential, &error) ||
	    !credential_current(&credential, identity->certpath, &error)) {
		finding(ERROR, stanza->place, "%s", error.text);
		return 0;
	}
	X509 *leaf = leaf_of(&credential);
	if (!rehearse_identity(stanza, &credential, role, &error))
		finding(ERROR, stanza->place, "no handshake can use %s: %s", identity->certpath,
		        error.text);
	check_leaf(stanza->place, identity, role, leaf);
	check_chain(inspection, stanza, identity->certpath, credential.chain);
	if (identity->ocsppath)
		check_ocsp(inspection, stanza->place, identity->ocsppath, leaf);
	return EVP_PKEY_get_base_id(X509_get0_pubkey(leaf));
}

/* Of the identities that are chosen together with this one, no earlier one may have its type. */
static bool check_choice(const struct keyring *keyring, size_t index, const int *types,
                         struct error *error)
{
	const struct identity *identity = &keyring->item[index];
	struct choice choice;

	for (size_t i = 0; i < MAX(identity->hosts.count, 1); i++) {
		const char *host = identity->hosts.count ? identity->hosts.item[i] : NULL;

		if (!select_identities(keyring, host ? NULL : identity->name, host, &choice, error))
			return false;
		for (size_t j = 0; j < choice.count && choice.item[j] < identity; j++)
			if (types[index] && types[choice.item[j] - keyring->item] == types[index])
				return fail(error, TLSSEP_STATUS_CONFIG,
				            "%s and %s both apply, and have the same type of key",
				            choice.item[j]->certpath, identity->certpath);
	}
	return true;
}

static void check_keyring(const struct inspection *inspection, const struct stanza *stanza,
                          enum role role)
{
	const struct keyring *keyring = &stanza->keyring[role];
	int *types = calloc(keyring->count + 1, sizeof *types);
	struct error error;

	if (!types) {
		finding(UNCHECKED, stanza->place, "out of memory");
		return;
	}
	for (size_t i = 0; i < keyring->count; i++) {
		types[i] = check_identity(inspection, stanza, &keyring->item[i], role);
		if (!check_choice(keyring, i, types, &error))
			finding(ERROR, stanza->place, "%s", error.text);
	}
	free(types);
}

void check_identities(const struct inspection *inspection, const struct stanza *stanza)
{
	for (enum role role = 0; role < ROLE_COUNT; role++)
		if (has_own_keyring(inspection->policy, stanza, role))
			check_keyring(inspection, stanza, role);
}
