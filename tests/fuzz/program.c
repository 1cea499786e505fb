/* A program, as tlssep run inspects it. */
#include "fuzz.h"

#undef fail
#include "cli/run/inspect.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static int file;
static char path[32], complaint[1024];

enum exit_code fail(enum exit_code code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(complaint, sizeof complaint, format, arguments);
	va_end(arguments);
	return code;
}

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
	complaint[0] = '\0';
	bool admitted = inspect_program(path) == EXIT_OK;
	require(admitted == !complaint[0]);
	return admitted;
}
