/* The work in the rows about the guard of tlssep run. Prints the seconds that it took. */
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WRITE_SIZE 64
#define FILE_WRITES 4096 /* after which the file is written again from its start */

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* The guard looks at the first byte, so that takes every value in turn. */
static void write_often(long count, const char *path)
{
	uint8_t data[WRITE_SIZE] = { 0 };
	int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	for (long i = 0; i < count; i++) {
		data[0] = (uint8_t)i;
		if (i % FILE_WRITES == 0 && lseek(fd, 0, SEEK_SET) < 0)
			err(1, "%s", path);
		if (write(fd, data, sizeof data) != sizeof data)
			err(1, "%s", path);
	}
}

static void start_often(long count, char *program)
{
	char *arguments[] = { program, NULL };

	for (long i = 0; i < count; i++) {
		pid_t child;
		int status;

		if (posix_spawn(&child, program, NULL, NULL, arguments, environ) != 0 ||
		    waitpid(child, &status, 0) < 0 || status != 0)
			errx(1, "%s has failed", program);
	}
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: workload-guard write COUNT FILE | exec COUNT PROGRAM");

	long count = strtol(argv[2], NULL, 10);
	double began = seconds();
	if (strcmp(argv[1], "write") == 0)
		write_often(count, argv[3]);
	else
		start_often(count, argv[3]);
	printf("done seconds=%.9f\n", seconds() - began);
	return 0;
}
