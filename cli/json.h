/* Writing JSON, for the commands that have --json. */
#ifndef CLI_JSON_H
#define CLI_JSON_H

/*
 * Prints `before` as it is, and then text as a JSON string, or null if text is NULL. The output is
 * always valid and safe on a terminal: a byte that is no part of UTF-8 becomes U+FFFD, and all but
 * printable ASCII is written as an escape.
 */
void print_json_string(const char *before, const char *text);

#endif
