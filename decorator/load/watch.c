#include "decorator/load/watch.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define CLOCK_TICK_MS 20 /* File times come from a clock that moves in steps. */
#define EDITOR_MS 200

static bool changed_within(const struct stamp *stamp, int64_t milliseconds)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	int64_t age = (int64_t)(now.tv_sec - stamp->changed.tv_sec) * 1000 +
	              (now.tv_nsec - stamp->changed.tv_nsec) / 1000000;
	return age >= 0 && age < milliseconds;
}

struct stamp stamp_of(const char *path)
{
	struct stat node;

	if (stat(path, &node) < 0)
		return (struct stamp){ .inode = 0 };
	struct stamp stamp = { node.st_dev, node.st_ino, node.st_size, node.st_ctim,
		               .is_directory = S_ISDIR(node.st_mode) };
	stamp.too_recent = changed_within(&stamp, CLOCK_TICK_MS);
	return stamp;
}

/* An editor empties a file, or moves it away, just before it writes the new one. */
static bool is_being_saved(const struct stamp *now, const char *path)
{
	char copy[PATH_MAX];

	if (now->inode)
		return (now->is_directory || now->size == 0) && changed_within(now, EDITOR_MS);
	(void)snprintf(copy, sizeof copy, "%s", path);
	struct stamp parent = stamp_of(dirname(copy));
	return changed_within(&parent, EDITOR_MS);
}

bool stamp_outdated(struct stamp *stamp, const char *path)
{
	struct stamp now = stamp_of(path);

	if (now.device == stamp->device && now.inode == stamp->inode && now.size == stamp->size &&
	    now.changed.tv_sec == stamp->changed.tv_sec &&
	    now.changed.tv_nsec == stamp->changed.tv_nsec)
		return stamp->too_recent;
	if (stamp->waited || !is_being_saved(&now, path))
		return true;
	stamp->waited = true;
	return false;
}

enum look watched_look(const struct caller *caller, struct watched *watched, struct error *error)
{
	AUTO_FILE text = { 0 };
	struct digest digest = { { 0 } };

	if (watched->is_read && !stamp_outdated(&watched->stamp, watched->path))
		return LOOK_SAME;
	watched->stamp = stamp_of(watched->path);
	watched->is_read = file_read(caller, watched->path, watched->kind, &text, error) &&
	                   digest_add(&digest, text.data, text.size, error);
	if (watched->is_read && digests_equal(&digest, &watched->digest))
		return LOOK_SAME;

	file_wipe(&watched->text);
	watched->digest = digest;
	if (!watched->is_read)
		return LOOK_FAILED;
	watched->text = (struct file){ text.path, TAKE(text.data), text.size };
	return LOOK_CHANGED;
}

bool is_new_fault(char **last, const struct error *fault)
{
	if (*last && strcmp(*last, fault->text) == 0)
		return false;
	free(*last);
	*last = strdup(fault->text);
	return true;
}
