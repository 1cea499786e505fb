/* Stands in for libFuzzer: runs a target on each file, and says whether it got through. */
#include "fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

int main(int argc, char **argv)
{
	fuzz_prepare();
	for (int i = 1; i < argc; i++) {
		AUTO_CLOSE int fd = open(argv[i], O_RDONLY);
		struct stat file;

		require(fd >= 0 && fstat(fd, &file) == 0);
		AUTO_FREE uint8_t *data = malloc(MAX((size_t)file.st_size, 1));
		require(data && read(fd, data, (size_t)file.st_size) == file.st_size);
		bool accepted = fuzz_one(MESSAGE(data, (size_t)file.st_size));
		printf("%s %s\n", accepted ? "accepted" : "refused", argv[i]);
		require(fflush(stdout) == 0);
	}
	return 0;
}
