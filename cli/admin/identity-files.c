#include "cli/admin/identity-files.h"

#include "decorator/boot/privilege.h"

#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define NEW_FILE IDENTITIES "/.next"

bool is_name(const char *name)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	                             "0123456789._-");

	return length > 0 && length <= NAME_LENGTH_MAX && !name[length] && *name != '.';
}

struct path identity_path(const char *name, const char *suffix)
{
	struct path path;

	snprintf(path.text, sizeof path.text, "%s/%s%s", IDENTITIES, name, suffix);
	return path;
}

/* Not a lock on the directory, which any user could hold for ever. */
int lock_identities(struct error *error)
{
	AUTO_CLOSE int lock =
		open(IDENTITIES "/.lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	if (lock < 0 || flock(lock, LOCK_EX) < 0) {
		error_set(error, TLSSEP_STATUS_SYSTEM, "cannot lock " IDENTITIES ": %m");
		return -1;
	}
	return take_fd(&lock);
}

static bool fail_on(const char *path, struct error *error)
{
	return fail(error, TLSSEP_STATUS_SYSTEM, "cannot write %s: %m", path);
}

bool make_directory(const char *path, struct error *error)
{
	bool made = mkdir(path, 0755) == 0;

	if (!made && errno == EEXIST)
		return true;
	if (!made || chmod(path, 0755) < 0)
		return fail_on(path, error);
	return true;
}

/* Nobody else can open it until it has its group. */
bool write_file(const char *path, const char *data, size_t size, enum secrecy secrecy,
                struct error *error)
{
	gid_t group = (gid_t)-1;
	mode_t mode = 0644;

	if (secrecy == FOR_DECORATOR)
		mode = service_account(&(uid_t){ 0 }, &group) ? 0640 : 0600;
	unlink(path);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return fail_on(path, error);
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, data + done, size - done);

		if (written < 0)
			return fail_on(path, error);
		done += (size_t)written;
	}
	if (fchown(fd, (uid_t)-1, group) < 0 || fchmod(fd, mode) < 0 || fsync(fd) < 0)
		return fail_on(path, error);
	return true;
}

bool commit(const char *from, const char *to, const char *directory, struct error *error)
{
	AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || rename(from, to) < 0 || fsync(fd) < 0)
		return fail_on(to, error);
	return true;
}

bool replace_file(const char *path, const char *data, size_t size, enum secrecy secrecy,
                  const char *directory, struct error *error)
{
	if (write_file(NEW_FILE, data, size, secrecy, error) &&
	    commit(NEW_FILE, path, directory, error))
		return true;
	unlink(NEW_FILE);
	return false;
}

bool delete_file(const char *path, struct error *error)
{
	if (file_absent(path))
		return true;
	if (remove(path) < 0)
		return fail(error, TLSSEP_STATUS_SYSTEM, "cannot delete %s: %m", path);
	printf("Removed %s.\n", path);
	return true;
}
