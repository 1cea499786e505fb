/* Joins standard input and output to a verified connection. */
#ifndef PROXY_STDIO_RELAY_H
#define PROXY_STDIO_RELAY_H

#include "cli/cli.h"
#include "cli/proxy/settings.h"

/* target is HOST:PORT. Returns once both directions have ended, or one has failed. */
enum exit_code relay_stdio(const struct settings *settings, const char *target);

#endif
