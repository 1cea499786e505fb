#include "cli/admin/check-signing.h"

#include "cli/admin/signing-files.h"
#include "decorator/keeper/becoming.h"
#include "decorator/load/grant.h"

#include <string.h>

static void check_root_becomes(const struct stanza *stanza)
{
	const struct config alone = { .stanzas = (struct stanza *)stanza, .stanza_count = 1 };
	struct caller root = { .mode = TLSSEP_MODE_SETUID, .uid = 0 };
	struct error error;

	if (!apply_root_becomes(&alone, &root, &error)) {
		finding(ERROR, NOWHERE, "%s", error.text);
		return;
	}
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct keyring *keyring = &stanza->keyring[role];

		for (size_t i = 0; i < keyring->count; i++)
			if (keyring->item[i].signing &&
			    !check_grant(&root, keyring, keyring->item[i].certpath, &error))
				finding(WARNING, stanza->place, "root becomes \"%s\", and %s",
				        stanza->root_becomes, error.text);
	}
}

static X509 *first_certificate(const struct caller *caller, const char *path, struct error *error)
{
	AUTO_FILE file = { 0 };

	if (!file_read(caller, path, FILE_PUBLIC, &file, error))
		return NULL;
	AUTO(certificates) chain = decode_certificates(&file, error);
	return chain ? sk_X509_shift(chain) : NULL;
}

/* Servers load the copy of the chain that tlssep identity add keeps beside the pair. */
static void check_public_chain(const struct inspection *inspection, struct place place,
                               const char *certpath)
{
	const char *suffix = strrchr(certpath, '.');
	char path[PATH_MAX];
	struct error error;

	if (strncmp(certpath, IDENTITIES "/", strlen(IDENTITIES "/")) != 0 || !suffix)
		return;
	snprintf(path, sizeof path, "%.*s" CHAIN_SUFFIX, (int)(suffix - certpath), certpath);
	/* A fault in the pair itself has been reported already. */
	AUTO(X509) leaf = first_certificate(inspection->caller, certpath, &error);
	AUTO(X509) copy = first_certificate(inspection->caller, path, &error);
	if (leaf && (!copy || X509_cmp(leaf, copy) != 0))
		finding(WARNING, place,
		        "%s is not the chain of %s; run tlssep identity add --signing again", path,
		        certpath);
}

void check_signing(const struct inspection *inspection, const struct stanza *stanza)
{
	if (stanza->root_becomes)
		check_root_becomes(stanza);
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		const struct keyring *keyring = &stanza->keyring[role];

		if (!has_own_keyring(inspection->policy, stanza, role))
			continue;
		for (size_t i = 0; i < keyring->count; i++) {
			const struct identity *identity = &keyring->item[i];

			if (!identity->signing)
				continue;
			if (identity->hosts.count > 0 && !identity->name)
				finding(WARNING, stanza->place,
				        "%s has hosts and no name, so no program can open it for "
				        "signing",
				        identity->certpath);
			if (role == ROLE_SERVER && stanza->require_client_cert)
				finding(WARNING, stanza->place,
				        "require_client_cert does not bind a program that signs "
				        "with "
				        "%s",
				        identity->certpath);
			check_public_chain(inspection, stanza->place, identity->certpath);
		}
	}
}
