#include "decorator/status/usage.h"

#include "channel/util.h"
#include "decorator/process/lock.h"

#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct usage *newest;

struct usage *usage_add(enum usage_kind kind, const char *path, const char *name)
{
	AUTO_FREE struct usage *usage = calloc(1, sizeof *usage);
	AUTO_FREE char *own_path = strdup(path), *own_name = name ? strdup(name) : NULL;

	if (!usage || !own_path || (name && !own_name))
		return NULL;
	usage->kind = kind;
	usage->path = TAKE(own_path);
	usage->name = TAKE(own_name);

	HOLD(&lock);
	usage->number = newest ? newest->number + 1 : 1;
	usage->older = newest;
	newest = usage;
	return TAKE(usage);
}

struct usage *usage_newest(void)
{
	HOLD(&lock);
	return newest;
}
