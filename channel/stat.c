/* Only with a 32-bit time_t is a 32-bit C library's struct stat laid out as the kernel's. */
#undef _TIME_BITS
#include "channel/stat.h"

#include <sys/stat.h>
#include <sys/syscall.h>

#ifdef SYS_fstat64
#define FSTAT SYS_fstat64
#else
#define FSTAT SYS_fstat
#endif

bool mode_and_size(int fd, mode_t *ret_mode, off_t *ret_size)
{
	struct stat file;

	if (syscall(FSTAT, fd, &file) < 0)
		return false;
	*ret_mode = file.st_mode;
	*ret_size = file.st_size;
	return true;
}
