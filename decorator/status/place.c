#include "decorator/status/place.h"

#include "decorator/pki/digest.h"
#include "paths.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* A socket refuses connections for an instant after its file has appeared. */
#define NEWBORN_SECONDS 2

struct place_path place_parent(const struct caller *caller)
{
	struct place_path path = { "" };

	if (caller->mode == TLSSEP_MODE_SAME_USER)
		(void)snprintf(path.text, sizeof path.text, "/tmp/tlssep-%u", geteuid());
	else
		(void)snprintf(path.text, sizeof path.text, "%.80s/status", STATE_DIRECTORY);
	return path;
}

/* Anyone can put something in /tmp under the name that we want. */
static int open_private(const char *path, bool make, struct error *error)
{
	struct stat node;

	if (make)
		mkdirat(AT_FDCWD, path, 0700);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &node) < 0) {
		error_set_errno(error, path);
		return -1;
	}
	if (node.st_uid != geteuid() || node.st_mode & (S_IRWXG | S_IRWXO)) {
		error_set(error, TLSSEP_STATUS_CONFIG,
		          "%s is unsafe: it must belong to uid %u, with mode 0700", path,
		          geteuid());
		errno = EACCES;
		return -1;
	}
	return take_fd(&fd);
}

/* The file itself may be a link that is pointed elsewhere at each update, so that is not followed.
 */
static struct digest_text digest_of_policy_path(const char *absolute)
{
	const char *file = strrchr(absolute, '/');
	AUTO_FREE char *directory = strndup(absolute, (size_t)(file - absolute));
	AUTO_FREE char *resolved = directory ? realpath(directory, NULL) : NULL;
	char path[PATH_MAX];

	if (!resolved)
		return digest_in_hex(absolute);
	(void)snprintf(path, sizeof path, "%s%s", resolved, file);
	return digest_in_hex(path);
}

int place_open(const struct caller *caller, uid_t user, bool make, struct place_path *ret_path,
               struct error *error)
{
	struct place_path parent = place_parent(caller);
	AUTO_CLOSE int checked = open_private(parent.text, make, error);
	char name[16 + 1] = "system";

	if (checked < 0)
		return -1;
	if (caller->mode != TLSSEP_MODE_SAME_USER) {
		(void)snprintf(name, sizeof name, "%u", user);
	} else if (caller->config) {
		memcpy(name, digest_of_policy_path(caller->config).text, sizeof name - 1);
	}
	(void)snprintf(ret_path->text, sizeof ret_path->text, "%.90s/%s", parent.text, name);
	return open_private(ret_path->text, make, error);
}

bool place_address(const struct place_path *path, const char *name, struct sockaddr_un *ret,
                   struct error *error)
{
	char whole[PATH_MAX];

	(void)snprintf(whole, sizeof whole, "%s/%s", path->text, name);
	return unix_address(whole, ret, error);
}

static bool is_socket_name(const char *name)
{
	return strncmp(name, SOCKET_PREFIX, strlen(SOCKET_PREFIX)) == 0 && !strchr(name, '/');
}

int place_connect(int directory, const struct place_path *path, const char *name)
{
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address;
	struct stat node;

	if (!is_socket_name(name) || !place_address(path, name, &address, &(struct error){ 0 }))
		return -1;
	if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
		return take_fd(&fd);
	if (errno == ECONNREFUSED && fstatat(directory, name, &node, AT_SYMLINK_NOFOLLOW) == 0 &&
	    time(NULL) > node.st_mtime + NEWBORN_SECONDS)
		unlinkat(directory, name, 0);
	return -1;
}

void place_scan(int directory, const struct place_path *path,
                void (*visit)(const char *name, void *argument), void *argument)
{
	struct dirent **entries = NULL;
	int count = scandirat(directory, ".", &entries, NULL, NULL);

	for (int i = 0; i < count; i++) {
		AUTO_FREE struct dirent *entry = entries[i];
		AUTO_CLOSE int keeper = place_connect(directory, path, entry->d_name);

		if (keeper >= 0 && visit)
			visit(entry->d_name, argument);
	}
	free(entries);
}
