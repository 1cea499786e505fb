#include "cli/json.h"

#include <openssl/asn1.h>
#include <stdio.h>
#include <string.h>

#define REPLACEMENT 0xfffdUL
#define FIRST_PAIRED 0x10000UL /* From here on, JSON writes a character as two surrogates. */

static void print_character(unsigned long character)
{
	if (character == '"' || character == '\\')
		printf("\\%c", (int)character);
	else if (character >= ' ' && character <= '~')
		putchar((int)character);
	else if (character < FIRST_PAIRED)
		printf("\\u%04lx", character);
	else
		printf("\\u%04lx\\u%04lx", 0xd800 + ((character - FIRST_PAIRED) >> 10),
		       0xdc00 + (character & 0x3ff));
}

void print_json_string(const char *before, const char *text)
{
	fputs(before, stdout);
	if (!text) {
		fputs("null", stdout);
		return;
	}
	putchar('"');
	while (*text) {
		unsigned long character;
		int size =
			UTF8_getc((const unsigned char *)text, (int)strnlen(text, 4), &character);

		if (size <= 0 || character > 0x10ffff) {
			character = REPLACEMENT;
			size = 1;
		}
		print_character(character);
		text += size;
	}
	putchar('"');
}
