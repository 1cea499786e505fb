#include "preload/guard/self.h"

#include "channel/util.h"
#include "preload/guard/exempt.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>

static char path[PATH_MAX];
static _Atomic enum { NOT_ASKED, EXEMPT, NOT_EXEMPT } standing;

static void find_path(void)
{
	if (readlink("/proc/self/exe", path, sizeof path - 1) <= 0)
		snprintf(path, sizeof path, "%s", program_invocation_name);
}

const char *self_path(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_path);
	return path;
}

/*
 * The program may clear its environment or leave /proc behind, so the option is read at its start.
 * Without the option we do not look at /proc here, since that would slow every exec.
 */
__attribute__((constructor)) static void read_option(void)
{
	if (getenv(EXEMPT_VARIABLE) && exempt_by_option(self_path()))
		standing = EXEMPT;
}

bool self_is_exempt(void)
{
	if (standing == NOT_ASKED)
		standing = exempt_by_stanza(self_path()) ? EXEMPT : NOT_EXEMPT;
	return standing == EXEMPT;
}
