/*
 * Two ways in which a program could reach libssl or GnuTLS without passing our hooks: a plug-in
 * that is loaded with RTLD_DEEPBIND, as PHP's are, and a function that is found by dlsym(), as Qt's
 * are.
 *
 * The C library looks at the return address of dlopen() and dlsym() to learn whose RUNPATH and
 * whose RTLD_NEXT are meant. So both hooks must end in a jump, not a call, and meson.build compiles
 * this file with the options that see to it.
 */
#include "preload/preload.h"

#include <dlfcn.h>
#include <string.h>

/* These processors can jump into another library. Some others, such as 64-bit PowerPC, cannot. */
#if defined(__x86_64__) || defined(__aarch64__) || defined(__arm__)

HOOK void *dlopen(const char *path, int flags)
{
	return libc_dlopen()(path, flags & ~RTLD_DEEPBIND);
}

static bool is_tls_name(const char *name)
{
	static const char *const prefixes[] = { "SSL_", "DTLSv1_", "BIO_", "X509_STORE_",
		                                "gnutls_" };

	for (size_t i = 0; i < COUNT(prefixes); i++)
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return false;
}

/* Not inlined, since its variables could keep the compiler from making dlsym() end in a jump. */
__attribute__((noinline)) static void *find_hook_or_function(void *library, const char *name)
{
	void *hook = own_function(name);
	void *usual = loaded_function(name);

	/* This comes last, so that dlerror() tells the program about its own request. */
	void *found = libc_dlsym()(library, name);

	/* Another version or copy of the library keeps its own function. */
	return hook && found && found == usual ? hook : found;
}

HOOK void *dlsym(void *library, const char *name)
{
	if (library != RTLD_DEFAULT && library != RTLD_NEXT && is_tls_name(name))
		return find_hook_or_function(library, name);
	return libc_dlsym()(library, name);
}

#endif
