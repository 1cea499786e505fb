#ifndef CLI_RUN_INSPECT_H
#define CLI_RUN_INSPECT_H

#include "cli/cli.h"

/* Refuses, with the reason, a program or a script's interpreter that would escape the preload. */
enum exit_code inspect_program(const char *path);

#endif
