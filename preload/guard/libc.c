#include "preload/guard/libc.h"

#include <dlfcn.h>
#include <stdbool.h>

static struct libc functions;
static _Atomic bool found;

__attribute__((constructor)) static void find_functions(void)
{
#define FIND(name) functions.name = dlsym(RTLD_NEXT, #name);
	LIBC_FUNCTIONS(FIND)
#undef FIND
	found = true;
}

const struct libc *libc(void)
{
	/* Another library's constructor may call a hook before ours has run. */
	if (!found)
		find_functions();
	return &functions;
}
