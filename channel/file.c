#include "channel/file.h"

#include "channel/stat.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

bool stat_descriptor(int fd, struct stat *ret)
{
	*ret = (struct stat){ 0 };
	return mode_and_size(fd, &ret->st_mode, &ret->st_size);
}

/* The kernel makes these files' contents up as they are read, with the reader's rights. */
static bool is_kernel_view(unsigned long type)
{
	static const unsigned long views[] = {
		PROC_SUPER_MAGIC, SYSFS_MAGIC,        DEBUGFS_MAGIC,       TRACEFS_MAGIC,
		SECURITYFS_MAGIC, CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC,
	};

	for (size_t i = 0; i < COUNT(views); i++)
		if (type == views[i])
			return true;
	return false;
}

bool file_sendable(int fd, uint64_t offset, uint64_t length, struct error *error)
{
	int flags = fcntl(fd, F_GETFL);
	struct statfs system;
	struct stat file;

	if (flags < 0 || !stat_descriptor(fd, &file) || fstatfs(fd, &system) < 0)
		return fail(error, TLSSEP_STATUS_FILE, "cannot examine the file to send: %m");
	if (!S_ISREG(file.st_mode))
		return fail(error, TLSSEP_STATUS_FILE, "the file to send is not a regular file");
	if (flags & O_PATH || (flags & O_ACCMODE) == O_WRONLY)
		return fail(error, TLSSEP_STATUS_FILE, "the file to send is not open for reading");
	if (is_kernel_view((unsigned long)system.f_type))
		return fail(error, TLSSEP_STATUS_FILE,
		            "the file to send is in procfs, sysfs or another view of the kernel");
	if (offset > (uint64_t)file.st_size || length > (uint64_t)file.st_size - offset)
		return fail(error, TLSSEP_STATUS_FILE,
		            "the file to send has %lld bytes, and the range ends beyond them",
		            (long long)file.st_size);
	return true;
}
