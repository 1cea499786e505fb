#include "decorator/worker/verify/lineage.h"

#include "decorator/worker/base/cache.h"

#include <search.h>
#include <string.h>

DEFINE_AUTO(X509_NAME, X509_NAME_free)

struct ancestry {
	size_t references;
	struct message bytes; /* the leaf's issuer, and then each serial with its issuer */
};

static void *ancestries; /* a tree of those in use, by their bytes */

/* issuer is NULL at the top of a chain, where only a root tells us its issuer's key. */
static void put_link(struct message *message, X509 *certificate, X509 *issuer)
{
	const X509_NAME *issuer_name = X509_get_issuer_name(certificate);
	const uint8_t *name;
	size_t name_size;
	struct digest serial;
	uint8_t *key = NULL;
	int key_size = 0;

	if (!issuer && X509_NAME_cmp(issuer_name, X509_get_subject_name(certificate)) == 0)
		issuer = certificate;
	if (issuer)
		key_size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(issuer), &key);
	if (key_size >= 0 && serial_digest(X509_get0_serialNumber(certificate), &serial) &&
	    X509_NAME_get0_der(issuer_name, &name, &name_size)) {
		put_raw(message, &serial, sizeof serial);
		put_bytes(message, name, name_size);
		put_bytes(message, key, (size_t)key_size);
	} else {
		message->bad = true;
	}
	OPENSSL_free(key);
}

void put_lineage(struct message *message, X509 *leaf, const certificates *chain)
{
	if (!leaf)
		return;
	put_link(message, leaf, sk_X509_value(chain, 1));
	for (int i = 1; i < sk_X509_num(chain); i++)
		put_link(message, sk_X509_value(chain, i), sk_X509_value(chain, i + 1));
}

static int compare_ancestries(const void *first, const void *second)
{
	const struct ancestry *a = first, *b = second;

	if (a->bytes.size != b->bytes.size)
		return a->bytes.size < b->bytes.size ? -1 : 1;
	return memcmp(a->bytes.data, b->bytes.data, a->bytes.size);
}

static struct ancestry *find_or_add(struct message bytes)
{
	struct ancestry **found =
		tfind(&(struct ancestry){ .bytes = bytes }, &ancestries, compare_ancestries);

	if (found)
		return *found;
	AUTO_FREE struct ancestry *added = malloc(sizeof *added + bytes.size);
	if (!added)
		return NULL;
	*added = (struct ancestry){ .bytes = MESSAGE(added + 1, bytes.size) };
	memcpy(added->bytes.data, bytes.data, bytes.size);
	if (!tsearch(added, &ancestries, compare_ancestries))
		return NULL;
	return TAKE(added);
}

bool lineage_keep(struct message encoded, struct lineage *ret)
{
	get_raw(&encoded, &ret->leaf_serial, sizeof ret->leaf_serial);
	if (encoded.bad)
		return true;
	ret->ancestry = find_or_add(MESSAGE(encoded.data + encoded.at, encoded.size - encoded.at));
	if (!ret->ancestry)
		return false;
	ret->ancestry->references++;
	return true;
}

void lineage_release(struct lineage *lineage)
{
	struct ancestry *ancestry = TAKE(lineage->ancestry);

	if (!ancestry)
		return;
	ancestry->references--;
	if (ancestry->references > 0)
		return;
	tdelete(ancestry, &ancestries, compare_ancestries);
	free(ancestry);
}

/* With no key to check, the name decides, as it does in a handshake. */
static bool check_author(struct indexed_crl *list, struct message issuer)
{
	struct message name_der = get_bytes(&issuer), key_der = get_bytes(&issuer);
	const uint8_t *at = name_der.data;
	AUTO(X509_NAME) name = d2i_X509_NAME(NULL, &at, (long)name_der.size);

	if (!name || X509_NAME_cmp(name, X509_CRL_get_issuer(list->header)) != 0)
		return false;
	if (key_der.size == 0)
		return true;
	at = key_der.data;
	AUTO(EVP_PKEY) key = d2i_PUBKEY(NULL, &at, (long)key_der.size);
	return key && crl_signed_by(list, key);
}

DEFINE_CACHE(authors, MEGABYTES(1), free);

/* Checking a signature reads the whole CRL, so it is done once for each issuer. */
static bool is_author(struct crl_index *index, size_t list, struct message issuer)
{
	struct {
		uint64_t index, list;
		struct digest issuer;
	} key = { .index = index->id, .list = list };
	struct error ignored;

	if (!digest_add(&key.issuer, issuer.data, issuer.size, &ignored))
		return check_author(&index->lists[list], issuer);
	const bool *known = cache_get(&authors, KEY_OF(key));
	if (known)
		return *known;

	bool result = check_author(&index->lists[list], issuer);
	bool *copy = malloc(sizeof *copy);
	if (copy) {
		*copy = result;
		(void)!cache_put(&authors, KEY_OF(key), copy, sizeof *copy, NEVER, &ignored);
	}
	return result;
}

static bool is_listed(const struct digest *serial, struct message issuer, const struct crl_set *set)
{
	for (size_t i = 0; i < set->count; i++) {
		struct crl_index *index = set->indexes[i];

		for (size_t list = 0; list < index->count; list++)
			if (crl_lists(&index->lists[list], serial) &&
			    is_author(index, list, issuer))
				return true;
	}
	return false;
}

bool lineage_revoked(const struct lineage *lineage, const struct crl_set *set, bool *ret_is_leaf)
{
	struct message links = lineage->ancestry->bytes;
	struct digest serial = lineage->leaf_serial;

	while (!links.bad) {
		size_t start = links.at;

		get_bytes(&links); /* the issuer's name */
		get_bytes(&links); /* and its key */
		*ret_is_leaf = start == 0;
		if (is_listed(&serial, message_since(&links, start), set))
			return true;
		get_raw(&links, &serial, sizeof serial);
	}
	return false;
}
