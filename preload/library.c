/* Finding the TLS libraries that the program has loaded, and the system's files. */
#include "preload/preload.h"

#include <dlfcn.h>
#include <openssl/macros.h>
#include <string.h>
#include <sys/stat.h>

#define EXIT_SETUP 3 /* as for the tlssep command */

/* The version that these functions have had since they moved into the C library itself. */
#define LOADER_VERSION "GLIBC_2.34"

static void *libc_function(const char *name, void *_Atomic *cache)
{
	if (!*cache)
		*cache = dlvsym(RTLD_NEXT, name, LOADER_VERSION);
	return *cache;
}

dlopen_function *libc_dlopen(void)
{
	static void *_Atomic cache;

	return (dlopen_function *)libc_function("dlopen", &cache);
}

dlsym_function *libc_dlsym(void)
{
	static void *_Atomic cache;

	return (dlsym_function *)libc_function("dlsym", &cache);
}

static bool begins_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *library_of(const char *function)
{
	if (begins_with(function, "gnutls_"))
		return "libgnutls.so.30";
	if (begins_with(function, "SSL_") || begins_with(function, "DTLS") ||
	    strstr(function, "_SSL_") || strstr(function, "_ssl"))
		return "libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
	return "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
}

/* The handle is never closed, so that what we have found stays valid. */
static void *find_function(const char *path, const char *name)
{
	void *library = libc_dlopen()(path, RTLD_LAZY | RTLD_NOLOAD);

	return library ? libc_dlsym()(library, name) : NULL;
}

void *loaded_function(const char *name)
{
	return find_function(library_of(name), name);
}

void *own_function(const char *name)
{
	Dl_info self;

	return dladdr((void *)own_function, &self) ? find_function(self.dli_fname, name) : NULL;
}

void *library_function(const char *name, void *_Atomic *cache)
{
	if (*cache)
		return *cache;

	int saved = errno;
	void *function = loaded_function(name);
	if (!function) {
		complain("the program's TLS library is not %s, or lacks %s", library_of(name),
		         name);
		_exit(EXIT_SETUP);
	}
	errno = saved;
	*cache = function;
	return function;
}

bool same_library(const void *address, const void *function)
{
	Dl_info one, other;

	return dladdr(address, &one) && dladdr(function, &other) &&
	       one.dli_fbase == other.dli_fbase;
}

static const char *const system_stores[] = {
	"/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs",     "/etc/ssl/cert.pem",
	"/etc/pki/tls/certs/ca-bundle.crt",   "/etc/pki/tls/certs", "/etc/ssl/ca-bundle.pem",
};

bool is_system_store(const char *path)
{
	struct stat given, known;

	if (!path || stat(path, &given) < 0)
		return false;
	for (size_t i = 0; i < COUNT(system_stores); i++)
		if (stat(system_stores[i], &known) == 0 && known.st_dev == given.st_dev &&
		    known.st_ino == given.st_ino)
			return true;
	return false;
}

const char *system_bundle(void)
{
	struct stat status;

	for (size_t i = 0; i < COUNT(system_stores); i++)
		if (stat(system_stores[i], &status) == 0 && S_ISREG(status.st_mode))
			return system_stores[i];
	return NULL;
}
