/* Names and numbers as tlssep status and tlssep disconnect print them. */
#ifndef CLI_STATUS_WORDS_H
#define CLI_STATUS_WORDS_H

#include <stdint.h>

#define SIGNING_CAVEAT \
	"does its own TLS, so its connections can be neither listed nor cut; only new signatures " \
	"can be stopped"

/* Both give new memory. */
char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * One word of printable ASCII, in which a space, a quote, a backslash and any other byte is written
 * as \xNN. NULL and the empty string give "-".
 */
char *as_word(const char *untrusted);

/* The user's name or else number, valid until the next call. */
const char *user_name(uint32_t uid);

#endif
