#include "cli/status/words.h"

#include "cli/cli.h"
#include "cli/status/calls.h"

#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char *formatted(const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);
	int size = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (size < 0)
		exit((int)refuse(EXIT_OTHER, "out of memory"));
	return text;
}

char *as_word(const char *untrusted)
{
	if (!untrusted || !untrusted[0])
		return formatted("-");
	char *word = resize_or_exit(NULL, strlen(untrusted) + 1, strlen("\\xff")), *end = word;

	for (const unsigned char *c = (const unsigned char *)untrusted; *c; c++) {
		if (*c > ' ' && *c <= '~' && *c != '\\' && *c != '"')
			*end++ = (char)*c;
		else
			end += snprintf(end, sizeof "\\xff", "\\x%02x", *c);
	}
	*end = '\0';
	return word;
}

/* Rows come sorted by user, so remembering the last name saves nearly all look-ups. */
const char *user_name(uint32_t uid)
{
	static char *name;
	static uint32_t named;

	if (name && named == uid)
		return name;
	const struct passwd *account = getpwuid(uid);
	free(name);
	name = account ? formatted("%s", account->pw_name) : formatted("%u", uid);
	named = uid;
	return name;
}
