/* Lists of paths in the environment. */
#ifndef PRELOAD_GUARD_LIST_H
#define PRELOAD_GUARD_LIST_H

#include <stdbool.h>
#include <string.h>

/* Whether one of the items, which any of the separators may divide, is exactly this one. */
static inline bool list_holds(const char *list, const char *separators, const char *item)
{
	while (*list) {
		size_t length = strcspn(list, separators);

		if (length == strlen(item) && strncmp(list, item, length) == 0)
			return true;
		list += length;
		list += strspn(list, separators);
	}
	return false;
}

#endif
