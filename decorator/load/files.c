#include "decorator/load/files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FILE_MAX ((off_t)16 * 1024 * 1024)
#define LINKS_MAX 40

/* What is being opened, and for whom. */
struct target {
	const struct caller *caller;
	const char *path;
	enum file_kind kind;
	struct error *error;
};

static tlssep_status_t status_for(const struct target *target)
{
	if (target->kind == FILE_PUBLIC || target->kind == FILE_SECRET)
		return TLSSEP_STATUS_IDENTITY;
	return TLSSEP_STATUS_CONFIG;
}

#define fail_target(target, format, ...) \
	fail((target)->error, status_for(target), "%s " format, (target)->path, ##__VA_ARGS__)

/* culprit is the file or the directory that stopped us, and cause is a value of errno. */
static bool fail_to_read(const struct target *target, const char *culprit, int cause)
{
	bool same_user = target->caller->mode == TLSSEP_MODE_SAME_USER;

	errno = cause;
	if (cause == EMFILE || cause == ENFILE || cause == ENOMEM)
		return fail_errno(target->error, target->path);
	if (cause == ENOENT && !file_absent(target->path))
		return fail_target(target, "is a link to a file that does not exist");
	errno = cause;
	if (cause != EACCES)
		return fail(target->error, status_for(target), "cannot read %s: %m", target->path);
	if (same_user && !target->caller->config)
		return fail(target->error, TLSSEP_STATUS_ISOLATION,
		            "cannot read %s, because " NOT_ISOLATED, target->path);
	return fail(target->error, status_for(target), "cannot read %s: %s denies access to %s",
	            target->path, culprit, same_user ? "this user" : "the tlssep user");
}

/* part is the target itself, or a directory or link on the way to it. */
static bool check_owner(const struct target *target, const char *part, const struct stat *node)
{
	bool ours = target->kind != FILE_POLICY && node->st_uid == geteuid();
	bool sticky_parent = S_ISDIR(node->st_mode) && node->st_mode & S_ISVTX &&
	                     strcmp(part, target->path) != 0;

	if (target->caller->mode == TLSSEP_MODE_SAME_USER || target->kind == FILE_SYSTEM)
		return true;
	if (node->st_uid != 0 && !ours)
		return fail_target(target, "is unsafe: %s does not belong to root", part);
	if (!S_ISLNK(node->st_mode) && !sticky_parent && node->st_mode & (S_IWGRP | S_IWOTH))
		return fail_target(target, "is unsafe: %s is writable by its group or by everyone",
		                   part);
	return true;
}

/* A path that is being resolved, one name at a time. */
struct walk {
	char reached[PATH_MAX]; /* holds no link, and is empty at the root */
	char rest[PATH_MAX];    /* what is still to be resolved begins at next */
	char *next;
	int links;
};

static void go_to_parent(struct walk *walk)
{
	char *slash = strrchr(walk->reached, '/');

	if (slash)
		*slash = '\0';
}

/* The walk has reached a link. Puts the link's text in front of the rest. */
static bool follow_link(const struct target *target, struct walk *walk)
{
	char text[PATH_MAX];
	ssize_t length = readlink(walk->reached, text, sizeof text);

	walk->links++;
	if (length <= 0 || walk->links > LINKS_MAX ||
	    (size_t)length + strlen(walk->next) >= sizeof text)
		return fail_to_read(target, target->path, ELOOP);
	memcpy(text + length, walk->next, strlen(walk->next) + 1);
	memcpy(walk->rest, text, strlen(text) + 1);
	walk->next = walk->rest;
	if (text[0] == '/')
		walk->reached[0] = '\0';
	else
		go_to_parent(walk);
	return true;
}

static bool take_step(const struct target *target, struct walk *walk)
{
	size_t parent = strlen(walk->reached), size = strcspn(walk->next, "/");
	char *added = walk->reached + parent;
	struct stat node;

	if (parent + size + 2 > sizeof walk->reached)
		return fail_to_read(target, target->path, ENAMETOOLONG);
	(void)snprintf(added, size + 2, "/%s", walk->next);
	walk->next += size;
	if (lstat(walk->reached, &node) < 0) {
		*added = '\0';
		return fail_to_read(target, parent ? walk->reached : "/", errno);
	}
	if (!check_owner(target, walk->reached, &node))
		return false;
	if (S_ISLNK(node.st_mode))
		return follow_link(target, walk);

	if (strcmp(added, "/..") == 0) {
		*added = '\0';
		go_to_parent(walk);
	} else if (strcmp(added, "/.") == 0) {
		*added = '\0';
	}
	return true;
}

/*
 * Resolves a path as the kernel would, and checks each directory and link on the way, since
 * whoever can change one of them chooses the file. Only root can change a path that has passed.
 */
static bool check_way(const struct target *target)
{
	struct walk walk;
	struct stat root;

	if (snprintf(walk.rest, sizeof walk.rest, "%s", target->path) >= (int)sizeof walk.rest)
		return fail_to_read(target, target->path, ENAMETOOLONG);
	if (lstat("/", &root) < 0)
		return fail_to_read(target, "/", errno);
	if (!check_owner(target, "/", &root))
		return false;

	walk.reached[0] = '\0';
	walk.next = walk.rest;
	walk.links = 0;
	for (;;) {
		walk.next += strspn(walk.next, "/");
		if (!*walk.next)
			return true;
		if (!take_step(target, &walk))
			return false;
	}
}

bool check_path(const struct caller *caller, const char *path, enum file_kind kind,
                struct error *error)
{
	return check_way(&(struct target){ caller, path, kind, error });
}

static int open_checked(const struct target *target, struct stat *ret)
{
	if (!check_way(target))
		return -1;
	AUTO_CLOSE int fd = open(target->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0 || fstat(fd, ret) < 0) {
		fail_to_read(target, target->path, errno);
		return -1;
	}
	if (!check_owner(target, target->path, ret))
		return -1;
	return take_fd(&fd);
}

bool file_read(const struct caller *caller, const char *path, enum file_kind kind, struct file *ret,
               struct error *error)
{
	const struct target target = { caller, path, kind, error };
	struct stat node;
	AUTO_CLOSE int fd = open_checked(&target, &node);

	if (fd < 0)
		return false;
	if (!S_ISREG(node.st_mode))
		return fail_target(&target, "is not a regular file");
	if (node.st_size > FILE_MAX)
		return fail_target(&target, "is larger than the limit of 16 MiB");
	if (kind == FILE_SECRET && caller->mode != TLSSEP_MODE_SAME_USER && node.st_mode & S_IROTH)
		return fail_target(&target,
		                   "is readable by everyone; make it root:tlssep, mode 0640");

	size_t size = (size_t)node.st_size;
	AUTO_FILE file = { path, calloc(1, size + 1), 0 };
	if (!file.data)
		return fail_to_read(&target, path, ENOMEM);
	while (file.size < size) {
		ssize_t got = read(fd, file.data + file.size, size - file.size);

		if (got < 0)
			return fail_to_read(&target, path, errno);
		if (got == 0)
			break;
		file.size += (size_t)got;
	}
	*ret = (struct file){ path, TAKE(file.data), file.size };
	return true;
}

bool file_absent(const char *path)
{
	struct stat node;

	return lstat(path, &node) < 0 && errno == ENOENT;
}

void listing_clear(struct listing *listing)
{
	for (size_t i = 0; i < listing->count; i++)
		free(listing->entry[i]);
	free(listing->entry);
	*listing = (struct listing){ NULL, 0 };
}

static int compare_entries(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

bool list_directory(const struct caller *caller, const char *path, enum file_kind kind,
                    int (*wanted)(const struct dirent *), struct listing *ret, struct error *error)
{
	const struct target target = { caller, path, kind, error };
	struct stat node;
	AUTO_CLOSE int fd = open_checked(&target, &node);

	if (fd < 0)
		return false;
	if (!S_ISDIR(node.st_mode))
		return fail(error, status_for(&target), "cannot list %s: Not a directory", path);
	int count = scandirat(fd, ".", &ret->entry, wanted, compare_entries);
	if (count < 0)
		return fail_to_read(&target, path, errno);
	ret->count = (size_t)count;
	return true;
}
