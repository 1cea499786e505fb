#include "decorator/status/upgrade.h"

#include "channel/util.h"

#include <stdio.h>
#include <string.h>

char *find_replaced_code(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	AUTO_FREE char *line = NULL;
	char *found = NULL;
	size_t size = 0;

	if (!maps)
		return NULL;
	while (!found && getline(&line, &size, maps) > 0) {
		const char *path = strchr(line, '/'), *mark = strstr(line, " (deleted)\n");

		if (path && mark && strstr(line, " r-xp ") && !strstr(line, " /memfd:"))
			found = strndup(path, (size_t)(mark - path));
	}
	(void)fclose(maps);
	return found;
}
