/* Text on its way from the command line into a configuration. */
#ifndef ADMIN_TEXT_H
#define ADMIN_TEXT_H

#include "cli/admin/admin.h"

#include "decorator/policy/config.h"

/* Whether it is safe in a configuration, on a terminal and in JSON: UTF-8 with no controls. */
bool is_plain_text(const char *text);

/* optarg, or an exit if it is empty or not plain text. */
const char *text_argument(void);

/* The same for a program, as an absolute path with its links resolved. */
const char *program_argument(void);

/* A string as the configuration spells it. */
void print_quoted(FILE *out, const char *text);
void print_quoted_list(FILE *out, const struct strings *list);

/* Patterns for what those two print. */
#define QUOTED "\"([^\"\\\\]|\\\\.)*\""
#define QUOTED_LIST "\\( " QUOTED "(, " QUOTED ")* \\)"

/* pattern is an extended regular expression. Exits if memory has run out. */
bool matches_pattern(const char *pattern, const char *text);

/* One line of a stanza, unless value is NULL or the list is empty. */
void print_setting(FILE *out, const char *name, const char *value);
void print_list(FILE *out, const char *name, const struct strings *list);

/* For qsort() and bsearch() on an array of strings. */
int compare_strings(const void *first, const void *second);

#endif
