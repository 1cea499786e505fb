/* Reading the administrator's files: who could have written them, and when they change. */
#include "decorator/keeper/keeper.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FILE_MAX ((off_t)16 * 1024 * 1024)
#define LINKS_MAX 40
#define REWRITE_MS 200

struct watch {
	struct watch *next;
	struct stat seen; /* zeros if it could not be reached */
	bool excused;
	char path[];
};

static struct watch *watches;
static void *watch_index;

int compare_paths(const void *a, const void *b)
{
	return strcmp(a, b);
}

static struct stat look_at(const char *path)
{
	struct stat now;

	return stat(path, &now) == 0 ? now : (struct stat){ 0 };
}

/* Comes before the file is read, so a change during the read is seen as one. */
static bool watch(const char *path)
{
	if (tfind(path, &watch_index, compare_paths))
		return true;
	struct watch *added = malloc(sizeof *added + strlen(path) + 1);
	if (!added)
		return false;
	*added = (struct watch){ .next = watches, .seen = look_at(path) };
	memcpy(added->path, path, strlen(path) + 1);
	watches = added;
	return tsearch(added->path, &watch_index, compare_paths);
}

static bool just_changed(const struct stat *node)
{
	struct timespec clock;

	clock_gettime(CLOCK_REALTIME, &clock);
	int64_t age = (clock.tv_sec - node->st_ctim.tv_sec) * 1000 +
	              (clock.tv_nsec - node->st_ctim.tv_nsec) / 1000000;
	return age >= 0 && age < REWRITE_MS;
}

/* An editor empties a file, or moves it away, just before it writes the new one. */
static bool being_rewritten(const char *path, const struct stat *now)
{
	char copy[PATH_MAX];

	if (now->st_ino)
		return (S_ISDIR(now->st_mode) || now->st_size == 0) && just_changed(now);
	(void)snprintf(copy, sizeof copy, "%s", path);
	struct stat parent = look_at(dirname(copy));
	return just_changed(&parent);
}

static bool has_changed(struct watch *watched)
{
	const struct stat *seen = &watched->seen;
	struct stat now = look_at(watched->path);
	bool changed = now.st_dev != seen->st_dev || now.st_ino != seen->st_ino ||
	               now.st_size != seen->st_size || now.st_ctim.tv_sec != seen->st_ctim.tv_sec ||
	               now.st_ctim.tv_nsec != seen->st_ctim.tv_nsec;

	watched->excused = changed && !watched->excused && being_rewritten(watched->path, &now);
	return changed && !watched->excused;
}

bool files_changed(void)
{
	struct watch *watched = watches;

	while (watched && !has_changed(watched))
		watched = watched->next;
	if (!watched)
		return false;
	while (watches) {
		struct watch *next = watches->next;

		tdelete(watches->path, &watch_index, compare_paths);
		free(watches);
		watches = next;
	}
	return true;
}

static tlssep_status_t status_for(enum file_kind kind)
{
	return kind == FILE_PUBLIC || kind == FILE_SECRET ? TLSSEP_STATUS_IDENTITY
	                                                  : TLSSEP_STATUS_CONFIG;
}

/* culprit is the file or the directory that stopped us. Keeps errno. */
static bool fail_to_read(const char *path, const char *culprit, enum file_kind kind,
                         struct error *error)
{
	int cause = errno;
	bool same_user = served.caller.mode == TLSSEP_MODE_SAME_USER;

	if (cause == EMFILE || cause == ENFILE || cause == ENOMEM)
		error_set_errno(error, path);
	else if (cause != EACCES)
		error_set(error, status_for(kind), "cannot read %s: %m", path);
	else if (same_user && !served.caller.config)
		error_set(error, TLSSEP_STATUS_ISOLATION, "cannot read %s, because " NOT_ISOLATED,
		          path);
	else
		error_set(error, status_for(kind), "cannot read %s: %s denies access to %s", path,
		          culprit, same_user ? "this user" : "the tlssep user");
	errno = cause;
	return false;
}

static bool check_owner(const char *path, const char *part, const struct stat *node,
                        enum file_kind kind, struct error *error)
{
	bool sticky = S_ISDIR(node->st_mode) && node->st_mode & S_ISVTX && strcmp(part, path) != 0;

	if (served.caller.mode == TLSSEP_MODE_SAME_USER || kind == FILE_SYSTEM)
		return true;
	errno = EPERM;
	if (node->st_uid != 0 && (kind == FILE_POLICY || node->st_uid != geteuid()))
		return fail(error, status_for(kind), "%s is unsafe: %s does not belong to root",
		            path, part);
	if (!S_ISLNK(node->st_mode) && !sticky && node->st_mode & (S_IWGRP | S_IWOTH))
		return fail(error, status_for(kind),
		            "%s is unsafe: %s is writable by its group or by everyone", path, part);
	return true;
}

/*
 * Resolves a path as the kernel would, and checks each directory and link on the way, since
 * whoever can change one of them chooses the file. What has passed, only root can change.
 */
bool check_path(const char *path, enum file_kind kind, struct error *error)
{
	char reached[PATH_MAX] = "", rest[PATH_MAX], target[PATH_MAX];
	struct stat node;
	int links = 0;

	errno = ENAMETOOLONG;
	if (snprintf(rest, sizeof rest, "/.%s", path) >= (int)sizeof rest)
		return fail_to_read(path, path, kind, error);
	for (char *at = rest; *(at += strspn(at, "/"));) {
		size_t parent = strlen(reached), size = strcspn(at, "/");
		bool here = size == 1 && *at == '.' && parent == 0;

		errno = ENAMETOOLONG;
		if (parent + size + 2 > sizeof reached)
			return fail_to_read(path, path, kind, error);
		(void)snprintf(reached + parent, size + 2, "/%s", here ? "" : at);
		at += size;
		if (lstat(reached, &node) < 0) {
			reached[MAX(parent, 1)] = '\0';
			return fail_to_read(path, reached, kind, error);
		}
		if (!check_owner(path, reached, &node, kind, error))
			return false;
		if (here)
			reached[0] = '\0';
		/* What we have reached holds no link, so its parent is what it seems. */
		if (strcmp(reached + parent, "/..") == 0) {
			reached[parent] = '\0';
			*(strrchr(reached, '/') ?: reached) = '\0';
		}
		if (!S_ISLNK(node.st_mode))
			continue;

		ssize_t length = readlink(reached, target, sizeof target);
		errno = ELOOP;
		if (length <= 0 || ++links > LINKS_MAX ||
		    (size_t)length + strlen(at) >= sizeof target)
			return fail_to_read(path, path, kind, error);
		memcpy(target + length, at, strlen(at) + 1);
		at = memcpy(rest, target, sizeof rest);
		reached[*at == '/' ? 0 : parent] = '\0';
	}
	return true;
}

static int open_checked(const char *path, enum file_kind kind, struct stat *ret,
                        struct error *error)
{
	if (!watch(path)) {
		errno = ENOMEM;
		fail_to_read(path, path, kind, error);
		return -1;
	}
	if (!check_path(path, kind, error))
		return -1;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, ret) < 0) {
		fail_to_read(path, path, kind, error);
		return -1;
	}
	return check_owner(path, path, ret, kind, error) ? take_fd(&fd) : -1;
}

int file_open(const char *path, enum file_kind kind, struct error *error)
{
	return open_checked(path, kind, &(struct stat){ 0 }, error);
}

bool file_read(const char *path, enum file_kind kind, struct file *ret, struct error *error)
{
	struct stat node;
	AUTO_CLOSE int fd = open_checked(path, kind, &node, error);

	/* A link to nothing is a mistake, and not the absence of a file. */
	if (fd < 0 && errno == ENOENT && lstat(path, &node) == 0) {
		errno = EINVAL;
		return fail(error, status_for(kind), "%s is a link to a file that does not exist",
		            path);
	}
	if (fd < 0)
		return false;
	errno = EINVAL;
	if (!S_ISREG(node.st_mode))
		return fail(error, status_for(kind), "%s is not a regular file", path);
	if (node.st_size > FILE_MAX)
		return fail(error, status_for(kind), "%s is larger than the limit of 16 MiB", path);
	if (kind == FILE_SECRET && served.caller.mode != TLSSEP_MODE_SAME_USER &&
	    node.st_mode & S_IROTH)
		return fail(error, status_for(kind),
		            "%s is readable by everyone; make it root:tlssep, mode 0640", path);

	*ret = (struct file){ path, calloc(1, (size_t)node.st_size + 1), 0 };
	for (ssize_t got = 1; ret->data && got > 0 && ret->size < (size_t)node.st_size;) {
		got = read(fd, ret->data + ret->size, (size_t)node.st_size - ret->size);
		if (got < 0)
			return fail_to_read(path, path, kind, error);
		ret->size += (size_t)got;
	}
	return ret->data || fail_to_read(path, path, kind, error);
}
