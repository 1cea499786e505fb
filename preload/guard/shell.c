/*
 * system() and popen(). The C library starts the shell by itself, with the process's environment.
 * If that has lost the preload, the command is wrapped in one that puts it back for a second shell.
 */
#include "preload/guard/child.h"
#include "preload/guard/environment.h"
#include "preload/guard/inspect.h"
#include "preload/guard/libc.h"
#include "preload/preload.h"

#include <string.h>

#define SHELL "/bin/sh"

static void put_quoted(const char *text, FILE *stream)
{
	fputc('\'', stream);
	for (const char *c = text; *c; c++) {
		if (*c == '\'')
			fputs("'\\''", stream);
		else
			fputc(*c, stream);
	}
	fputc('\'', stream);
}

static char *wrap(const char *command, const struct additions *additions)
{
	char *wrapped = NULL;
	size_t size;
	FILE *stream = open_memstream(&wrapped, &size);

	if (!stream)
		return NULL;
	for (size_t i = 0; i < additions->count; i++) {
		fputs("export ", stream);
		put_quoted(additions->item[i], stream);
		fputs("; ", stream);
	}
	fputs("exec " SHELL " -c -- ", stream);
	put_quoted(command, stream);
	fputs(" sh", stream);

	bool failed = ferror(stream);
	if (fclose(stream) != 0 || failed) {
		free(wrapped);
		return NULL;
	}
	return wrapped;
}

/* The command to run in place of the program's, to be freed. NULL, with errno set, for none. */
static char *guarded_command(const char *command)
{
	const char *obstacle = child_obstacle();
	struct inspection shell;
	struct additions additions;

	inspect_program(SHELL, &shell);
	if (!obstacle && (shell.kind == PROGRAM_UNSEEN || shell.kind == PROGRAM_PRIVILEGED))
		obstacle = shell.reason;
	if (obstacle && !child_may_escape(SHELL, obstacle)) {
		errno = EPERM;
		return NULL;
	}
	if (!environment_lacks(environ, &additions)) {
		errno = E2BIG;
		return NULL;
	}
	if (obstacle || additions.count == 0)
		return strdup(command);
	return wrap(command, &additions);
}

HOOK int system(const char *command)
{
	/* This only asks whether there is a shell. */
	if (!command)
		return libc()->system(NULL);

	AUTO_FREE char *guarded = guarded_command(command);
	if (!guarded)
		return -1;
	return libc()->system(guarded);
}

HOOK FILE *popen(const char *command, const char *mode)
{
	AUTO_FREE char *guarded = guarded_command(command);

	if (!guarded)
		return NULL;
	return libc()->popen(guarded, mode);
}
