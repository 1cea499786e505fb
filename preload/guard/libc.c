#include "preload/guard/libc.h"

#include <dlfcn.h>

struct libc libc_functions;
_Atomic bool libc_found;

__attribute__((constructor)) void libc_find(void)
{
#define FIND(name) libc_functions.name = dlsym(RTLD_NEXT, #name);
	LIBC_FUNCTIONS(FIND)
#undef FIND
	libc_found = true;
}
