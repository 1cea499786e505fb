/* A program, as tlssep run inspects it. */
#include "fuzz.h"

#include "cli/run/built-in.h"
#include "preload/guard/inspect.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static int file;
static char path[32];

void fuzz_prepare(void)
{
	file = memfd_create("program", 0);
	(void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
}

/* An input's interpreter would be opened, so it may name only the shell or what is not there. */
static bool strays(struct message input)
{
	static const char shell[] = "#! /bin/sh ";

	if (input.size < 2 || memcmp(input.data, "#!", 2) != 0 ||
	    (input.size >= strlen(shell) && memcmp(input.data, shell, strlen(shell)) == 0))
		return false;
	return memchr(input.data, '/', input.size);
}

bool fuzz_one(struct message input)
{
	if (strays(input))
		return false;
	require(pwrite(file, input.data, input.size, 0) == (ssize_t)input.size);
	require(ftruncate(file, (off_t)input.size) == 0);

	struct inspection inspection;
	inspect_program(path, &inspection);
	if (inspection.kind != PROGRAM_ORDINARY) {
		require(inspection.reason != NULL);
		return false;
	}
	return !has_built_in_tls(inspection.path);
}
