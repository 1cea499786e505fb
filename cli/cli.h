#ifndef CLI_H
#define CLI_H

#include <getopt.h>
#include <tlssep.h>

/* Scripts depend on these numbers; docs/command.md lists them. */
enum exit_code {
	EXIT_OK = 0,
	EXIT_OTHER = 1,
	EXIT_USAGE = 2,
	EXIT_SETUP = 3,
	EXIT_NETWORK = 4,
	EXIT_UNTRUSTED = 5,
	EXIT_PEER = 6,
	EXIT_CUT = 7,
	EXIT_TIMEOUT = 8
};

struct command {
	const char *name;
	const char *arguments;
	const char *summary;
	const char *help;
	/* argv[0] is the command's name. */
	enum exit_code (*run)(int argc, char **argv);
};

extern const struct command connect_command, serve_command, explain_command, check_command,
	identity_command, pins_command, status_command, disconnect_command, dev_command;
__attribute__((weak)) extern const struct command run_command; /* needs the preload option */

/* getopt_long() for the running command. Exits after a bad option, and after the help for 'h'. */
int next_option(int argc, char **argv, const struct option *options);

/* The one argument that is left after the options. Exits if there are more or fewer. */
const char *only_argument(int argc, char **argv);

/*
 * Prints one line, with anything but printable ASCII escaped, and returns code. Call it refuse()
 * in a file that includes channel/error.h, whose fail() fills in a struct error.
 */
enum exit_code(fail)(enum exit_code code, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
#define refuse (fail)

/* Prints an error that ends the command, and gives its exit code. */
struct error;
enum exit_code refuse_with(const struct error *error);

/* Sets the name that a client verifies and, unless one is set, its SNI. name may be NULL. */
void expect_server(tlssep_options_t *options, const char *target, const char *name);

enum exit_code exit_code_of(tlssep_status_t status);

/* Reports the failure of the last call to the library. */
enum exit_code fail_with(tlssep_status_t status);

#endif
