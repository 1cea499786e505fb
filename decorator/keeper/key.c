#include "decorator/keeper/key.h"

#include "decorator/keeper/vault.h"
#include "decorator/pki/memory.h"

struct key *key_new(const struct identity *identity, enum role role,
                    const struct identity_files *files, struct hardware *hardware,
                    const char *provider_config, struct error *error)
{
	static _Atomic uint32_t last_number;
	AUTO(key_s) key = calloc(1, sizeof *key);

	if (!key) {
		fail_memory(error);
		return NULL;
	}
	key->references = 1;
	key->role = role;
	if (!identity_decode(identity, files, hardware, provider_config, &key->credential, error))
		return NULL;
	key->number = ++last_number;
	if (!key->credential.hardware && !vault_has_room()) {
		if (!vault_crypt(&files->key, key->number, &key->encrypted, error))
			return NULL;
		EVP_PKEY_free(TAKE(key->credential.private));
	}
	return TAKE(key);
}

struct key *key_retain(struct key *key)
{
	if (key)
		key->references++;
	return key;
}

void key_release(struct key *key)
{
	if (!key || atomic_fetch_sub(&key->references, 1) > 1)
		return;
	credential_clear(&key->credential);
	file_wipe(&key->encrypted);
	free(key);
}

bool key_sign(struct key *key, const struct signing *signing, struct signature *ret,
              struct error *error)
{
	AUTO_CREDENTIAL decoded = { 0 };
	AUTO_FILE plain = { 0 };

	if (!key->encrypted.data)
		return credential_sign(&key->credential, signing, ret, error);
	if (!vault_crypt(&key->encrypted, key->number, &plain, error))
		return false;
	decoded.private = decode_key(&plain, error);
	if (!decoded.private)
		return memory_blame("a signature", error);
	return credential_sign(&decoded, signing, ret, error);
}
