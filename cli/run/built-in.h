#ifndef CLI_RUN_BUILT_IN_H
#define CLI_RUN_BUILT_IN_H

#include <stdbool.h>

/* Whether a program exports libssl's or GnuTLS's calls itself. Those come before a preload's. */
bool has_built_in_tls(const char *path);

#endif
