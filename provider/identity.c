#include "provider/identity.h"

#include <openssl/x509.h>
#include <stdatomic.h>
#include <string.h>

DEFINE_AUTO(X509, X509_free)

/* A context lasts as long as the process, so a server's reloads all use the same decorator. */
struct profile {
	struct profile *next;
	tlssep_context_t context;
	char name[TLSSEP_MAX_NAME_SIZE];
};

/*
 * The list only grows, and has no lock that a fork could leave held. If two threads race to add
 * the same profile, it gets two decorators.
 */
static struct profile *_Atomic profiles;

struct handle {
	struct reference reference;
	tlssep_key_t key;
};

static const struct core *core_of(const struct standin *key)
{
	return (const struct core *)key->host;
}

static const char *unless_empty(const char *name)
{
	return name[0] ? name : NULL;
}

/* Passes the cause of a call's failure on to the program. */
static bool succeeded(const struct core *core, tlssep_status_t status)
{
	if (status == TLSSEP_STATUS_OK)
		return true;
	core_report(core, status, tlssep_detail());
	return false;
}

static void *allocate(const struct core *core, size_t size)
{
	void *made = calloc(1, size);

	if (!made)
		core_report(core, TLSSEP_STATUS_LIMIT, "out of memory");
	return made;
}

static tlssep_context_t *context_for(const struct core *core, const struct reference *reference)
{
	for (struct profile *known = profiles; known; known = known->next)
		if (strcmp(known->name, reference->profile) == 0)
			return &known->context;

	struct profile *made = allocate(core, sizeof *made);
	if (!made)
		return NULL;
	memcpy(made->name, reference->profile, sizeof made->name);
	tlssep_context_options_t options = { .profile = unless_empty(made->name) };
	if (!succeeded(core, tlssep_init_with(&made->context, &options))) {
		free(made);
		return NULL;
	}

	made->next = profiles;
	while (!atomic_compare_exchange_weak(&profiles, &made->next, made))
		continue;
	return &made->context;
}

/* public_key is as for tlssep_key_open(). */
static struct handle *open_handle(const struct core *core, const struct reference *reference,
                                  const tlssep_bytes_t *public_key)
{
	tlssep_context_t *context = context_for(core, reference);

	if (!context)
		return NULL;
	AUTO_FREE struct handle *handle = allocate(core, sizeof *handle);
	if (!handle)
		return NULL;
	handle->reference = *reference;

	unsigned int flags = reference->client ? TLSSEP_KEY_CLIENT : 0;
	tlssep_status_t status = tlssep_key_open(context, unless_empty(reference->identity), flags,
	                                         public_key, &handle->key);
	if (!succeeded(core, status))
		return NULL;
	return TAKE(handle);
}

static void close_handle(void *pointer)
{
	struct handle *handle = pointer;

	tlssep_key_close(&handle->key);
	free(handle);
}

static EVP_PKEY *public_key_of(const struct core *core, const struct handle *handle)
{
	tlssep_bytes_t chain;

	if (!succeeded(core, tlssep_key_chain(&handle->key, &chain)))
		return NULL;
	const uint8_t *at = chain.data;
	AUTO(X509) leaf = d2i_X509(NULL, &at, (long)chain.size);
	EVP_PKEY *public = leaf ? X509_get_pubkey(leaf) : NULL;
	if (!public)
		core_report(core, TLSSEP_STATUS_IDENTITY,
		            "cannot decode the identity's certificate");
	return public;
}

bool identity_open(const struct core *core, const struct reference *reference, struct standin *ret)
{
	struct handle *handle = open_handle(core, reference, NULL);

	if (!handle)
		return false;
	EVP_PKEY *public = public_key_of(core, handle);
	if (!public) {
		close_handle(handle);
		return false;
	}
	*ret = (struct standin){ &core->host, public, handle };
	return true;
}

static void *reopen(const struct standin *key, EVP_PKEY *public)
{
	const struct handle *current = key->handle;
	uint8_t *encoded = NULL;

	int size = i2d_PUBKEY(public, &encoded);
	if (size <= 0)
		return NULL;
	tlssep_bytes_t public_key = { encoded, (size_t)size };
	struct handle *found = open_handle(core_of(key), &current->reference, &public_key);
	OPENSSL_free(encoded);
	return found;
}

static bool sign(const struct standin *key, const struct standin_request *request, uint8_t *ret,
                 size_t *size)
{
	const struct handle *handle = key->handle;
	unsigned int flags = request->pss ? TLSSEP_KEY_PSS : 0;

	tlssep_status_t status =
		tlssep_key_sign(&handle->key, request->digest, flags, request->message.data,
	                        request->message.size, ret, *size, size);
	return succeeded(core_of(key), status);
}

static void refuse(const struct standin *key, const char *cause)
{
	core_report(core_of(key), TLSSEP_STATUS_DENIED, cause);
}

const struct standin_host identity_host = {
	.sign = sign,
	.refuse = refuse,
	.reopen = reopen,
	.close = close_handle,
};
