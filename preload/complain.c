/* Telling the user why, on standard error. */
#include "preload/preload.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#define PREFIX "tlssep: "

/* This runs inside write() and after vfork(), so it uses neither our hooks nor the heap. */
void complain(const char *format, ...)
{
	int saved = errno;
	char text[1024];
	char line[sizeof PREFIX + sizeof text * (sizeof "\\xff" - 1)] = PREFIX;
	size_t size = strlen(PREFIX);
	va_list arguments;

	va_start(arguments, format);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): false, on a file built twice */
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);

	for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
		if (*c >= ' ' && *c <= '~')
			line[size++] = (char)*c;
		else
			size += (size_t)snprintf(line + size, sizeof "\\xff", "\\x%02x", *c);
	}
	line[size++] = '\n';
	syscall(SYS_write, STDERR_FILENO, line, size);
	errno = saved;
}

void complain_unsupported(const char *what)
{
	complain("%s is not supported under tlssep run", what);
}
