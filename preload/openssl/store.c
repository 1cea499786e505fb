/*
 * A request for the system's CAs is only noted, since the policy's verdict stands in for them. That
 * also saves the program the slowest part of its start. libssl's other calls for loading CAs come
 * through the ones on stores.
 */
#define OPENSSL_SUPPRESS_DEPRECATED /* X509_STORE_get0_objects has no successor in 3.0 */
#include "preload/openssl/store.h"

#include <openssl/pem.h>

#if OPENSSL_VERSION_MAJOR >= 4
typedef const X509 target_t;
#else
typedef X509 target_t;
#endif

enum { WANTS_SYSTEM = 1 << 0, OWN_FILE = 1 << 1, OWN_DIRECTORY = 1 << 2 };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int marks_index;

static void make_index(void)
{
	marks_index = REAL(CRYPTO_get_ex_new_index)(CRYPTO_EX_INDEX_X509_STORE, 0, NULL, NULL, NULL,
	                                            NULL);
}

static uintptr_t marks_of(const X509_STORE *store)
{
	pthread_once(&once, make_index);
	return store ? (uintptr_t)REAL(X509_STORE_get_ex_data)(store, marks_index) : 0;
}

static int mark(X509_STORE *store, uintptr_t add, uintptr_t remove)
{
	uintptr_t marks = (marks_of(store) | add) & ~remove;

	return store && REAL(X509_STORE_set_ex_data)(store, marks_index, (void *)marks);
}

HOOK int X509_STORE_load_file_ex(X509_STORE *store, const char *path, OSSL_LIB_CTX *library,
                                 const char *query)
{
	if (is_system_store(path))
		return mark(store, WANTS_SYSTEM, 0);
	return REAL(X509_STORE_load_file_ex)(store, path, library, query) &&
	       mark(store, OWN_FILE, 0);
}

HOOK int X509_STORE_load_file(X509_STORE *store, const char *path)
{
	return X509_STORE_load_file_ex(store, path, NULL, NULL);
}

HOOK int X509_STORE_load_path(X509_STORE *store, const char *path)
{
	if (is_system_store(path))
		return mark(store, WANTS_SYSTEM, 0);
	return REAL(X509_STORE_load_path)(store, path) && mark(store, OWN_DIRECTORY, 0);
}

HOOK int X509_STORE_load_locations_ex(X509_STORE *store, const char *file, const char *directory,
                                      OSSL_LIB_CTX *library, const char *query)
{
	if (!file && !directory)
		return 0;
	if (file && !X509_STORE_load_file_ex(store, file, library, query))
		return 0;
	return directory ? X509_STORE_load_path(store, directory) : 1;
}

HOOK int X509_STORE_load_locations(X509_STORE *store, const char *file, const char *directory)
{
	return X509_STORE_load_locations_ex(store, file, directory, NULL, NULL);
}

static const char *nonempty_variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && *value ? value : NULL;
}

/* CAs that the environment names are the program's own. If they do not load, it trusts nobody. */
HOOK int X509_STORE_set_default_paths_ex(X509_STORE *store, OSSL_LIB_CTX *library,
                                         const char *query)
{
	const char *file = nonempty_variable("SSL_CERT_FILE");
	const char *directory = nonempty_variable("SSL_CERT_DIR");

	if (!file && !directory)
		return mark(store, WANTS_SYSTEM, 0);
	REAL(ERR_set_mark)();
	if (file)
		X509_STORE_load_file_ex(store, file, library, query);
	if (directory)
		X509_STORE_load_path(store, directory);
	REAL(ERR_pop_to_mark)();
	return 1;
}

HOOK int X509_STORE_set_default_paths(X509_STORE *store)
{
	return X509_STORE_set_default_paths_ex(store, NULL, NULL);
}

static int set_defaults(const SSL_CTX *context)
{
	return X509_STORE_set_default_paths(REAL(SSL_CTX_get_cert_store)(context));
}

HOOK int SSL_CTX_set_default_verify_file(SSL_CTX *context)
{
	return set_defaults(context);
}

HOOK int SSL_CTX_set_default_verify_dir(SSL_CTX *context)
{
	return set_defaults(context);
}

HOOK int SSL_CTX_set_default_verify_store(SSL_CTX *context)
{
	return set_defaults(context);
}

/* The program verifies something by itself, a signed file perhaps, and needs the CAs after all. */
HOOK int X509_STORE_CTX_init(X509_STORE_CTX *verifier, X509_STORE *store, target_t *leaf,
                             chain_t *chain)
{
	if (marks_of(store) & WANTS_SYSTEM) {
		if (!REAL(X509_STORE_set_default_paths_ex)(store, NULL, NULL))
			return 0;
		if (!mark(store, OWN_DIRECTORY, WANTS_SYSTEM))
			return 0;
	}
	return REAL(X509_STORE_CTX_init)(verifier, store, leaf, chain);
}

/* Counts the certificates that are in memory, and writes them unless out is NULL. -1 on failure. */
static int list_certificates(X509_STORE *store, BIO *out)
{
	int count = 0;

	if (!REAL(X509_STORE_lock)(store))
		return -1;
	const STACK_OF(X509_OBJECT) *objects = REAL(X509_STORE_get0_objects)(store);
	for (int i = 0; i < STACK_SIZE(objects); i++) {
		const X509_OBJECT *object = STACK_ITEM(objects, i);
		X509 *certificate = REAL(X509_OBJECT_get0_X509)(object);

		if (!certificate)
			continue;
		if (out && !REAL(PEM_write_bio_X509)(out, certificate)) {
			count = -1;
			break;
		}
		count++;
	}
	REAL(X509_STORE_unlock)(store);
	return count;
}

X509_STORE *store_of(SSL *ssl)
{
	const SSL_CTX *context = REAL(SSL_get_SSL_CTX)(ssl);
	X509_STORE *store = NULL;

#ifdef SSL_CTRL_GET_VERIFY_CERT_STORE
	REAL(SSL_ctrl)(ssl, SSL_CTRL_GET_VERIFY_CERT_STORE, 0, &store);
#endif
	return store ? store : REAL(SSL_CTX_get_cert_store)(context);
}

bool store_is_system(X509_STORE *store)
{
	return marks_of(store) == WANTS_SYSTEM && list_certificates(store, NULL) == 0;
}

bool store_export(X509_STORE *store, BIO *out)
{
	if ((marks_of(store) & (OWN_FILE | OWN_DIRECTORY)) != OWN_FILE ||
	    list_certificates(store, NULL) > OFFERED_CAS_MAX)
		return true;
	return list_certificates(store, out) >= 0;
}
