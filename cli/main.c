/* The tlssep command: finds the subcommand, and holds what all of them share. */
#include "cli/cli.h"

#include "channel/host.h"
#include "paths.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* run_command is NULL in a build without the preload. */
static const struct command *const commands[] = {
#ifdef ADMIN_PATH /* This is tlssep, and not tlssep-admin. */
	&connect_command, &serve_command,      &run_command,
#endif
	&explain_command, &check_command,      &identity_command, &pins_command,
	&status_command,  &disconnect_command, &dev_command,
};

static const struct command *running;

enum exit_code refuse(enum exit_code code, const char *format, ...)
{
	char line[8192];
	va_list arguments;

	va_start(arguments, format);
	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): false, on a file built twice */
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);

	fputs("tlssep: ", stderr);
	for (const unsigned char *c = (const unsigned char *)line; *c; c++) {
		if (*c >= ' ' && *c <= '~')
			fputc(*c, stderr);
		else
			fprintf(stderr, "\\x%02x", *c);
	}
	fputc('\n', stderr);
	return code;
}

enum exit_code exit_code_of(tlssep_status_t status)
{
	switch (status) {
	case TLSSEP_STATUS_OK:
		return EXIT_OK;
	case TLSSEP_STATUS_NAME:
	case TLSSEP_STATUS_INVALID:
		return EXIT_USAGE;
	case TLSSEP_STATUS_CONFIG:
	case TLSSEP_STATUS_IDENTITY:
	case TLSSEP_STATUS_DENIED:
	case TLSSEP_STATUS_ISOLATION:
	case TLSSEP_STATUS_LOST:
	case TLSSEP_STATUS_VERSION:
		return EXIT_SETUP;
	case TLSSEP_STATUS_NETWORK:
		return EXIT_NETWORK;
	case TLSSEP_STATUS_UNTRUSTED:
		return EXIT_UNTRUSTED;
	case TLSSEP_STATUS_REFUSED:
	case TLSSEP_STATUS_PROTOCOL:
		return EXIT_PEER;
	case TLSSEP_STATUS_TRUNCATED:
	case TLSSEP_STATUS_CLOSED:
		return EXIT_CUT;
	case TLSSEP_STATUS_TIMEOUT:
		return EXIT_TIMEOUT;
	default:
		return EXIT_OTHER;
	}
}

enum exit_code refuse_with(const struct error *error)
{
	return refuse(exit_code_of(error->status), "%s", error->text);
}

enum exit_code fail_with(tlssep_status_t status)
{
	return refuse(exit_code_of(status), "%s", tlssep_detail());
}

/* Output that was lost, as on a full disk, is a failure. */
static _Noreturn void finish(enum exit_code code)
{
	if (fflush(stdout) != 0 || ferror(stdout))
		code = refuse(EXIT_OTHER, "standard output: %s", strerror(errno));
	exit((int)code);
}

int next_option(int argc, char **argv, const struct option *options)
{
	int option = getopt_long(argc, argv, ":h", options, NULL);

	if (option == 'h') {
		printf("usage: tlssep %s %s\n\n%s.\n\n%s", running->name, running->arguments,
		       running->summary, running->help);
		finish(EXIT_OK);
	}
	if (option == ':')
		finish(refuse(EXIT_USAGE, "%s needs a value", argv[optind - 1]));
	if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
		finish(refuse(EXIT_USAGE, "unknown option -%c", optopt));
	if (option == '?')
		finish(refuse(EXIT_USAGE, "unknown option %s", argv[optind - 1]));
	return option;
}

const char *only_argument(int argc, char **argv)
{
	if (argc - optind != 1)
		finish(refuse(EXIT_USAGE, "usage: tlssep %s %s", running->name,
		              running->arguments));
	return argv[optind];
}

void expect_server(tlssep_options_t *options, const char *target, const char *name)
{
	struct error error;
	struct host host;

	options->expected_name = name ?: target;
	/* A name that is no host's, such as a URI, cannot be the SNI. The decorator judges it. */
	if (!options->server_name && !host_parse(options->expected_name, &host, &error))
		options->server_name = target;
}

static enum exit_code print_help(void)
{
	puts("usage: tlssep COMMAND [ARGUMENT...]\n"
	     "       tlssep --help | --version\n");
	for (size_t i = 0; i < COUNT(commands); i++)
		if (commands[i])
			printf("  %-12s%s\n", commands[i]->name, commands[i]->summary);
	puts("\n\"tlssep COMMAND --help\" tells more.\n\n"
	     "Exit status: 0 success, 1 other failure, 2 usage, 3 configuration or decorator,\n"
	     "4 unreachable, 5 untrusted peer, 6 refused by the peer, 7 stream cut, 8 timed out.");
	return EXIT_OK;
}

static enum exit_code dispatch(int argc, char **argv)
{
	if (argc < 1)
		return refuse(EXIT_USAGE, "no command; try tlssep --help");
	if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0)
		return print_help();
	if (strcmp(argv[0], "--version") == 0) {
		puts("tlssep " TLSSEP_VERSION);
		return EXIT_OK;
	}
	for (size_t i = 0; i < COUNT(commands); i++) {
		if (commands[i] && strcmp(argv[0], commands[i]->name) == 0) {
			running = commands[i];
			return running->run(argc, argv);
		}
	}
	return refuse(EXIT_USAGE, "unknown command \"%s\"; try tlssep --help", argv[0]);
}

int main(int argc, char **argv)
{
	setvbuf(stderr, NULL, _IOLBF, 0); /* refuse() prints a character at a time. */
	finish(dispatch(argc - 1, argv + 1));
}
