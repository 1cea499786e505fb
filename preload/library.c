/* Finding the TLS libraries that the program has loaded, and the system's files. */
#include "preload/preload.h"

#include <dlfcn.h>
#include <openssl/macros.h>
#include <string.h>
#include <sys/stat.h>

#define EXIT_SETUP 3 /* as for the tlssep command */

static const char *library_of(const char *function)
{
	if (strncmp(function, "gnutls_", strlen("gnutls_")) == 0)
		return "libgnutls.so.30";
	if (strncmp(function, "SSL_", strlen("SSL_")) == 0 || strstr(function, "_SSL_"))
		return "libssl.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
	return "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION);
}

void *library_function(const char *name, void *_Atomic *cache)
{
	void *function = *cache;

	if (function)
		return function;

	int saved = errno;
	/* The handle is never closed, so that what we have found stays valid. */
	void *library = dlopen(library_of(name), RTLD_LAZY | RTLD_NOLOAD);
	function = library ? dlsym(library, name) : NULL;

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

bool is_system_store(const char *path)
{
	static const char *const stores[] = {
		"/etc/ssl/certs/ca-certificates.crt",
		"/etc/ssl/certs",
		"/etc/ssl/cert.pem",
		"/etc/pki/tls/certs/ca-bundle.crt",
		"/etc/pki/tls/certs",
		"/etc/ssl/ca-bundle.pem",
	};
	struct stat given, known;

	if (!path || stat(path, &given) < 0)
		return false;
	for (size_t i = 0; i < COUNT(stores); i++)
		if (stat(stores[i], &known) == 0 && known.st_dev == given.st_dev &&
		    known.st_ino == given.st_ino)
			return true;
	return false;
}
