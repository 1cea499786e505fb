#include "cli/admin/known-anchors.h"

#include <string.h>

struct known {
	struct known *next;
	const char *path;
	struct anchors anchors;
};

bool find_anchors(const struct caller *caller, const char *path, uint32_t hash,
                  struct message *answer, struct error *error)
{
	static struct known *all;
	struct known *known = all;
	struct digest digest;

	while (known && strcmp(known->path, path) != 0)
		known = known->next;
	if (!known) {
		known = malloc(sizeof *known);
		if (!known)
			return fail_memory(error);
		*known = (struct known){ all, path, anchors_at(caller, path) };
		all = known;
	}
	return anchors_look(&known->anchors, &digest, error) &&
	       anchors_find(&known->anchors, hash, answer, error);
}
