/* The commands that need OpenSSL or the decorator's code. They live in tlssep-admin. */
#ifndef ADMIN_COMMANDS_H
#define ADMIN_COMMANDS_H

#include "cli/cli.h"

enum exit_code run_check(int argc, char **argv);
enum exit_code run_dev(int argc, char **argv);
enum exit_code run_disconnect(int argc, char **argv);
enum exit_code run_explain(int argc, char **argv);
enum exit_code run_identity(int argc, char **argv);
enum exit_code run_pins(int argc, char **argv);
enum exit_code run_status(int argc, char **argv);

#endif
