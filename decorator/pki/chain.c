/* From a key and a file of certificates to the chain that a handshake sends. */
#include "decorator/pki/pem.h"

#include <openssl/x509v3.h>

static bool is_supported(const EVP_PKEY *key)
{
	static const char *const types[] = { "RSA", "RSA-PSS", "EC", "ED25519", "ED448" };

	for (size_t i = 0; i < COUNT(types); i++)
		if (EVP_PKEY_is_a(key, types[i]))
			return true;
	return false;
}

/* Of the certificates for this key, the one that lasts longest: a file may hold its renewal. */
static int find_leaf(const certificates *pile, const EVP_PKEY *key)
{
	int64_t latest = INT64_MIN;
	int leaf = -1;

	for (int i = 0; i < sk_X509_num(pile); i++) {
		const X509 *certificate = sk_X509_value(pile, i);
		const EVP_PKEY *public = X509_get0_pubkey(certificate);
		int64_t end = certificate_time(X509_get0_notAfter(certificate));

		if (public && EVP_PKEY_eq(public, key) == 1 && end > latest) {
			latest = end;
			leaf = i;
		}
	}
	return leaf;
}

/* The index of the last certificate's issuer or, if the pile has none, of its first certificate. */
static int find_next(const certificates *pile, X509 *last)
{
	for (int i = 0; i < sk_X509_num(pile); i++)
		if (X509_check_issued(sk_X509_value(pile, i), last) == X509_V_OK)
			return i;
	return 0;
}

/* Vendors' bundles come in any order and repeat themselves. Empties the pile. */
static certificates *put_in_order(certificates *pile, int leaf)
{
	AUTO(certificates) chain = sk_X509_new_null();

	for (int next = leaf; chain && sk_X509_num(pile) > 0;) {
		AUTO(X509) certificate = sk_X509_delete(pile, next);

		if (!X509_add_cert(chain, certificate, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP))
			return NULL;
		next = find_next(pile, certificate);
	}
	return TAKE(chain);
}

static bool check_size(const char *path, const certificates *pile, struct error *error)
{
	size_t bytes = 0;

	for (int i = 0; i < sk_X509_num(pile); i++)
		bytes += (size_t)i2d_X509_AUX(sk_X509_value(pile, i), NULL);
	if (sk_X509_num(pile) > CHAIN_MAX || bytes > CHAIN_MAX_BYTES)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "%s holds more than a chain's limit of %d certificates or 64 KiB", path,
		            CHAIN_MAX);
	return true;
}

/* The strength is read from the certificate, since not every provider reports it for a key. */
static bool check_key(const EVP_PKEY *key, const X509 *leaf, const char *key_path, const char *path,
                      struct error *error)
{
	if (!is_supported(key))
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "the key %s is not RSA, ECDSA, Ed25519 or Ed448", key_path);
	if (!leaf)
		return fail(error, TLSSEP_STATUS_IDENTITY,
		            "the key %s does not match the certificate %s", key_path, path);
	if (EVP_PKEY_get_security_bits(X509_get0_pubkey(leaf)) < 112)
		return fail(error, TLSSEP_STATUS_IDENTITY, "the key %s is too weak, with %d bits",
		            key_path, EVP_PKEY_get_bits(key));
	return true;
}

certificates *decode_chain(const struct file *file, const EVP_PKEY *key, const char *key_path,
                           struct error *error)
{
	AUTO(certificates) pile = decode_certificates(file, error);

	if (!pile || !check_size(file->path, pile, error))
		return NULL;
	int leaf = find_leaf(pile, key);
	if (!check_key(key, sk_X509_value(pile, leaf), key_path, file->path, error))
		return NULL;
	certificates *chain = put_in_order(pile, leaf);
	if (!chain)
		fail_memory(error);
	return chain;
}
