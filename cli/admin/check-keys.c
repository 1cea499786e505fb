/* tlssep check: identities, and who can get at their keys. */
#include "cli/admin/check.h"

#include <grp.h>
#include <openssl/x509v3.h>
#include <string.h>

#define NOBODY 65534

static bool has_issuer(const struct strings *paths, X509 *certificate)
{
	static uint8_t buffer[CHAIN_MAX_BYTES];
	uint32_t hash =
		(uint32_t)X509_NAME_hash_ex(X509_get_issuer_name(certificate), NULL, NULL, NULL);
	struct error ignored;
	uint32_t number;

	for (size_t i = 0; i < paths->count; i++) {
		struct message found = MESSAGE(buffer, sizeof buffer);

		if (source_number(paths->item[i], &number, &ignored) &&
		    source_anchors(&found, number, hash, &ignored) && found.at > 0)
			return true;
	}
	return false;
}

static void check_chain(const struct stanza *stanza, const char *path, const certificates *chain)
{
	const struct strings system = { .item = (const char *[]){ SYSTEM_TRUST }, .count = 1 };
	int count = sk_X509_num(chain);

	for (int i = 0; i < count; i++) {
		X509 *certificate = sk_X509_value(chain, i), *next = sk_X509_value(chain, i + 1);
		int64_t end = certificate_time(X509_get0_notAfter(certificate));

		if (end < horizon)
			finding(WARNING, stanza->place, "certificate %d of %s %s on %s", i + 1,
			        path, end < time(NULL) ? "expired" : "expires", date_of(end).text);
		if (next && X509_verify(certificate, X509_get0_pubkey(next)) != 1)
			finding(WARNING, stanza->place,
			        "in %s, certificate %d is not the issuer of certificate %d", path,
			        i + 2, i + 1);
		/* Only a note, since a private root need not be on this machine. */
		if (!next && X509_self_signed(certificate, 0) != 1 &&
		    !has_issuer(&stanza->capath, certificate) &&
		    !has_issuer(&stanza->client_capath, certificate) &&
		    !has_issuer(&system, certificate))
			finding(NOTE, stanza->place,
			        "%s leads to no CA known here: is an intermediate missing?", path);
	}
}

static bool covers(X509 *leaf, const char *host)
{
	char sample[TLSSEP_MAX_NAME_SIZE + 16];

	snprintf(sample, sizeof sample, "%s%s", *host == '*' ? "any-label" : "",
	         host + (*host == '*'));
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

/* Returns the type of its key, or 0 if it does not load. */
static int check_identity(const struct stanza *stanza, const struct identity *identity,
                          enum role role)
{
	AUTO_KEY key = { 0 };
	AUTO_FILE staple = { 0 };
	struct error error;

	if (!identity_read(identity, &key, &error) || !identity_current(identity, &key, &error)) {
		finding(ERROR, stanza->place, "%s", error.text);
		return 0;
	}
	X509 *leaf = sk_X509_value(key.chain, 0);
	check_leaf(stanza->place, identity, role, leaf);
	check_chain(stanza, identity->certpath, key.chain);
	if (identity->ocsppath &&
	    !identity_staple(identity->ocsppath, &key, &staple, &(int64_t){ 0 }, &error))
		finding(WARNING, stanza->place, "%s", error.text);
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

static void check_keyring(const struct stanza *stanza, enum role role)
{
	const struct keyring *keyring = &stanza->keyring[role];
	int *types = calloc(keyring->count + 1, sizeof *types);
	struct error error;

	if (!types)
		return finding(UNCHECKED, stanza->place, "out of memory");
	for (size_t i = 0; i < keyring->count; i++) {
		types[i] = check_identity(stanza, &keyring->item[i], role);
		if (!check_choice(keyring, i, types, &error))
			finding(ERROR, stanza->place, "%s", error.text);
	}
	free(types);
}

void check_identities(const struct stanza *stanza)
{
	for (enum role role = 0; role < ROLE_COUNT; role++)
		if (IS_OWN(stanza, keyring[role]))
			check_keyring(stanza, role);
}

struct grantee {
	const struct keyring *keyring;
	const char *kind, *name;
	struct place place;
	const struct passwd *account;
};

/* The kernel answers, so that access control lists count too. */
static void try_keys(const void *argument)
{
	const struct grantee *grantee = argument;
	struct error error;

	if (!become_user(grantee->account, &error))
		return finding(UNCHECKED, grantee->place, "%s", error.text);
	for (size_t i = 0; i < grantee->keyring->count; i++) {
		const struct identity *identity = &grantee->keyring->item[i];
		const char *path = identity->privkeypath +
		                   (strncmp(identity->privkeypath, "file:", 5) == 0 ? 5 : 0);
		const char *secret =
			*path == '/' && access(path, R_OK) == 0 ? path : identity->pinpath;

		if (secret && access(secret, R_OK) == 0)
			finding(WARNING, grantee->place,
			        "%s \"%s\" can read %s directly, so it is not isolated",
			        grantee->kind, grantee->name, secret);
	}
}

static void check_user(const struct keyring *keyring, const char *name, struct place place)
{
	const struct passwd *account = find_user(name);

	if (!account)
		finding(WARNING, place, "there is no user \"%s\"", name);
	else if (account->pw_uid != 0)
		check_in_child(try_keys,
		               &(struct grantee){ keyring, "user", name, place, account });
}

static void check_group(const struct keyring *keyring, const char *name, struct place place)
{
	struct passwd stranger = { .pw_uid = NOBODY };

	if (!find_group(name, &stranger.pw_gid))
		return finding(WARNING, place, "there is no group \"%s\"", name);
	check_in_child(try_keys, &(struct grantee){ keyring, "group", name, place, &stranger });
	const struct group *group = getgrgid(stranger.pw_gid);
	for (size_t i = 0; group && group->gr_mem[i]; i++)
		check_user(keyring, group->gr_mem[i], place);
}

void check_exposure(const struct stanza *stanza)
{
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct keyring *keyring = &stanza->keyring[role];

		for (size_t i = 0; IS_OWN(stanza, keyring[role]) && i < keyring->users.count; i++)
			check_user(keyring, keyring->users.item[i], keyring->users.place);
		for (size_t i = 0; IS_OWN(stanza, keyring[role]) && i < keyring->groups.count; i++)
			check_group(keyring, keyring->groups.item[i], keyring->groups.place);
	}
}
