#include "decorator/keeper/sign.h"

#include <openssl/ssl3.h>
#include <string.h>

#define RANDOMS 64
#define NAMED_CURVE 3
#define LONG_FORM_TAG 0x3f  /* constructed, with the tag's number in the next bytes */
#define INDEFINITE_LENGTH 1 /* in the result of ASN1_get_object() */

/* RFC 8446, 4.4.3: 64 spaces, a context string with its NUL, and the transcript's hash. */
static bool is_certificate_verify(enum role role, const uint8_t *untrusted, size_t size)
{
	const char *context = role == ROLE_SERVER ? "TLS 1.3, server CertificateVerify"
	                                          : "TLS 1.3, client CertificateVerify";
	size_t prefix = 64 + strlen(context) + 1;

	if (size != prefix + 32 && size != prefix + 48)
		return false;
	for (size_t i = 0; i < 64; i++)
		if (untrusted[i] != ' ')
			return false;
	return memcmp(untrusted + 64, context, strlen(context) + 1) == 0;
}

/*
 * Whether a lenient reader could take this for the signed part of a request, a certificate or a
 * CRL: a SEQUENCE that fills the message, and is itself filled by its elements.
 */
static bool could_be_asn1(const uint8_t *at, size_t size)
{
	const uint8_t *end = at + size;
	int tag, class;
	long length;

	if (at[0] != (V_ASN1_SEQUENCE | V_ASN1_CONSTRUCTED) && at[0] != LONG_FORM_TAG)
		return false;
	int kind = ASN1_get_object(&at, &length, &tag, &class, end - at);
	if (kind == (V_ASN1_CONSTRUCTED | INDEFINITE_LENGTH))
		return end[-1] == 0 && end[-2] == 0;
	if (kind != V_ASN1_CONSTRUCTED || at + length != end)
		return false;
	for (; at < end; at += length)
		if (ASN1_get_object(&at, &length, &tag, &class, end - at) & ASN1_FAULT)
			return false;
	return true;
}

/*
 * RFC 8422, 5.4: two randoms, a named curve and a point. A liar chooses nearly all of it, which is
 * room enough for a small certificate request. An honest message looks like one less than once in a
 * million handshakes.
 */
static bool is_server_key_exchange(const uint8_t *untrusted, size_t size)
{
	return size >= RANDOMS + 4 + 32 && size <= RANDOMS + 4 + 133 &&
	       untrusted[RANDOMS] == NAMED_CURVE && untrusted[RANDOMS + 1] == 0 &&
	       untrusted[RANDOMS + 3] == size - RANDOMS - 4 && !could_be_asn1(untrusted, size);
}

/* RFC 5246, 7.4.8: every handshake message so far, from ClientHello to ClientKeyExchange. */
static bool is_client_transcript(const uint8_t *untrusted, size_t size)
{
	struct message transcript = MESSAGE(untrusted, size);
	bool requested = false;
	uint8_t header[4] = { 0 };

	while (!transcript.bad && transcript.at < size) {
		get_raw(&transcript, header, sizeof header);
		message_claim(&transcript,
		              (size_t)header[1] << 16 | (size_t)header[2] << 8 | header[3]);
		if (header[0] == SSL3_MT_CERTIFICATE_REQUEST)
			requested = true;
	}
	return message_done(&transcript) && requested && untrusted[0] == SSL3_MT_CLIENT_HELLO &&
	       header[0] == SSL3_MT_CLIENT_KEY_EXCHANGE;
}

static bool is_handshake_message(enum role role, const uint8_t *untrusted, size_t size)
{
	if (is_certificate_verify(role, untrusted, size))
		return true;
	return role == ROLE_SERVER ? is_server_key_exchange(untrusted, size)
	                           : is_client_transcript(untrusted, size);
}

/* EdDSA hashes for itself. For other keys, no digest would mean the provider's choice. */
static bool digest_suits(const EVP_PKEY *key, const char *digest)
{
	if (is_eddsa(key))
		return !digest;
	return digest && (strcmp(digest, "SHA224") == 0 || strcmp(digest, "SHA256") == 0 ||
	                  strcmp(digest, "SHA384") == 0 || strcmp(digest, "SHA512") == 0);
}

bool sign_handshake(struct key *key, const struct signing *untrusted, struct signature *ret,
                    struct error *error)
{
	if (!is_handshake_message(key->role, untrusted->message.data, untrusted->message.size))
		return fail(error, TLSSEP_STATUS_DENIED,
		            "the keeper signs only TLS handshakes, in the key's own role: TLS 1.3, "
		            "or TLS 1.2 with ECDHE");
	if (!digest_suits(X509_get0_pubkey(leaf_of(&key->credential)), untrusted->digest))
		return fail(error, TLSSEP_STATUS_DENIED,
		            "the keeper does not sign with that digest");
	if (!key_sign(key, untrusted, ret, error))
		return false;
	key->usage->signatures++;
	return true;
}
