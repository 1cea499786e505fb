#include "cli/admin/text.h"

#include <regex.h>
#include <string.h>

bool is_plain_text(const char *text)
{
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		if (*c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] < 0xa0))
			return false;
	return ASN1_mbstring_copy(NULL, (const unsigned char *)text, -1, MBSTRING_UTF8,
	                          B_ASN1_UTF8STRING) > 0;
}

static const char *checked(const char *text)
{
	if (!*text || !is_plain_text(text))
		exit((int)refuse(EXIT_USAGE,
		                 "\"%s\" is empty, not UTF-8, or has a control character", text));
	return text;
}

const char *text_argument(void)
{
	return checked(optarg);
}

const char *program_argument(void)
{
	static char path[PATH_MAX];

	if (!realpath(optarg, path))
		exit((int)refuse(EXIT_USAGE, "cannot find the program %s: %m", optarg));
	return checked(path);
}

void print_quoted(FILE *out, const char *text)
{
	fputc('"', out);
	for (const char *c = text; *c; c++) {
		if (*c == '"' || *c == '\\')
			fputc('\\', out);
		fputc(*c, out);
	}
	fputc('"', out);
}

void print_setting(FILE *out, const char *name, const char *value)
{
	if (!value)
		return;
	fprintf(out, "    %s = ", name);
	print_quoted(out, value);
	fputs(";\n", out);
}

void print_quoted_list(FILE *out, const struct strings *list)
{
	fputs("( ", out);
	for (size_t i = 0; i < list->count; i++) {
		if (i > 0)
			fputs(", ", out);
		print_quoted(out, list->item[i]);
	}
	fputs(" )", out);
}

void print_list(FILE *out, const char *name, const struct strings *list)
{
	if (list->count == 0)
		return;
	fprintf(out, "    %s = ", name);
	print_quoted_list(out, list);
	fputs(";\n", out);
}

bool matches_pattern(const char *pattern, const char *text)
{
	regex_t compiled;

	if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
		exit((int)refuse(EXIT_OTHER, "out of memory"));
	bool matched = regexec(&compiled, text, 0, NULL, 0) == 0;
	regfree(&compiled);
	return matched;
}

int compare_strings(const void *first, const void *second)
{
	return strcmp(*(const char *const *)first, *(const char *const *)second);
}
