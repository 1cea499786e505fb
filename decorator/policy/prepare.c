/*
 * libconfig drops the rest of a
 * file after an unclosed comment or string, follows @include, joins strings that lack a comma,
 * wraps large numbers, and differs between versions over escapes, octal and trailing commas.
 */
#include "decorator/policy/prepare.h"

#include "decorator/policy/config.h"

#include <string.h>

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Each of these steps over one token, or leaves *at on a fault and says what it is. */

static const char *skip_string(char **at)
{
	char *c = *at + 1;

	for (; *c != '"'; c++) {
		if (*c == '\n' || !*c)
			return "a string is not closed on its line";
		if (*c != '\\')
			continue;
		c++;
		if (*c != '\\' && *c != '"')
			return "a backslash in a string must be followed by \\ or \"";
	}
	*at = c + 1;
	return NULL;
}

static const char *skip_word(char **at)
{
	size_t size = strspn(*at, WORD), digits = strspn(*at, "0123456789");

	if (digits > 0 && (digits != size || digits > 9 || (**at == '0' && digits > 1)))
		return "a number has at most nine decimal digits and no leading zero; text needs "
		       "quotes";
	*at += size;
	return NULL;
}

static const char *skip_token(char **at, char *previous)
{
	char c = **at;

	if (c == '"' && previous && *previous == '"')
		return "two strings have no comma between them";
	if (c == '"')
		return skip_string(at);
	if (c == '@')
		return "@include is not allowed; put stanzas in tlssep.d";
	if ((unsigned char)c > 127)
		return "a character outside ASCII, such as a curly quote or a no-break space";
	if (strchr(WORD, c))
		return skip_word(at);
	if (previous && *previous == ',' && (c == ')' || c == ']'))
		*previous = ' ';
	++*at;
	return NULL;
}

static const char *scan(char **at)
{
	char *previous = NULL;

	for (;;) {
		*at += strspn(*at, " \t\n\f");
		char *token = *at;

		if (!*token)
			return NULL;
		if (*token == '#' || strncmp(token, "//", 2) == 0) {
			*at += strcspn(token, "\n");
		} else if (strncmp(token, "/*", 2) == 0) {
			char *end = strstr(token + 2, "*/");

			if (!end)
				return "a comment is never closed";
			*at = end + 2;
		} else {
			const char *fault = skip_token(at, previous);

			if (fault)
				return fault;
			previous = token;
		}
	}
}

char *config_prepare(const char *file, const char *text, size_t size, struct error *error)
{
	AUTO_FREE char *copy = malloc(size + sizeof "\n");
	size_t from = 0, used = 0;

	if (!copy) {
		fail_memory(error);
		return NULL;
	}
	if (size >= strlen(BOM) && memcmp(text, BOM, strlen(BOM)) == 0)
		from = strlen(BOM);
	for (; from < size && text[from]; from++) {
		if (text[from] != '\r')
			copy[used++] = text[from];
		else if (from + 1 == size || text[from + 1] != '\n')
			copy[used++] = '\n';
	}
	memcpy(copy + used, "\n", sizeof "\n");

	char *at = copy + used;
	const char *fault = "a NUL byte; save the file as UTF-8, not UTF-16";
	if (from == size) {
		at = copy;
		fault = scan(&at);
	}
	if (!fault)
		return TAKE(copy);

	struct place place = { file, 1 };
	for (const char *c = copy; c < at; c++)
		if (*c == '\n')
			place.line++;
	fail_at(error, place, "%s", fault);
	return NULL;
}
