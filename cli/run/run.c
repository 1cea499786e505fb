/* tlssep run: starts an unmodified program with the preload. */
#include "cli/cli.h"
#include "cli/run/built-in.h"
#include "preload/guard/exempt.h"
#include "preload/guard/inspect.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#define PRELOAD_NAME "libtlssep-preload.so"

/* The preload belongs with the library that we have loaded, whether installed or just built. */
static bool find_preload(char ret[static PATH_MAX])
{
	static const char *const places[] = { "tlssep", "../preload" };
	Dl_info library;

	if (!dladdr(tlssep_init, &library))
		return false;
	AUTO_FREE char *path = strdup(library.dli_fname);
	if (!path)
		return false;
	const char *directory = dirname(path);

	for (size_t i = 0; i < COUNT(places); i++) {
		char candidate[PATH_MAX];

		snprintf(candidate, sizeof candidate, "%s/%s/" PRELOAD_NAME, directory, places[i]);
		if (access(candidate, R_OK) == 0)
			return realpath(candidate, ret) != NULL;
	}
	return false;
}

static enum exit_code set_variable(const char *name, const char *value)
{
	if (setenv(name, value, 1) < 0)
		return fail(EXIT_OTHER, "cannot set %s: %s", name, strerror(errno));
	return EXIT_OK;
}

/* Adds an item to the end of a variable that is a list with colons. */
static enum exit_code append_to_variable(const char *name, const char *item)
{
	const char *others = getenv(name);
	char *list;

	if (!others || !*others)
		return set_variable(name, item);
	if (asprintf(&list, "%s:%s", others, item) < 0)
		return fail(EXIT_OTHER, "out of memory");
	enum exit_code code = set_variable(name, list);
	free(list);
	return code;
}

static enum exit_code add_preload(void)
{
	char preload[PATH_MAX];

	if (getauxval(AT_SECURE))
		return fail(EXIT_SETUP, "the loader ignores preloads while the real and effective "
		                        "IDs differ");
	if (!find_preload(preload))
		return fail(EXIT_SETUP, "cannot find " PRELOAD_NAME " beside libtlssep");
	if (strpbrk(preload, " :$"))
		return fail(EXIT_SETUP, "cannot preload %s: its path holds a space, ':' or '$'",
		            preload);

	/* Others keep their place in front, as the sanitizers' runtimes demand. */
	return append_to_variable("LD_PRELOAD", preload);
}

static enum exit_code add_exemption(const char *name)
{
	char found[PATH_MAX], program[PATH_MAX];
	struct inspection inspection;

	if (find_program(name, found) != 0 || !realpath(found, program))
		return fail(EXIT_USAGE, "--exempt: cannot find the program \"%s\"", name);
	inspect_program(program, &inspection);
	if (inspection.path != program)
		return fail(EXIT_USAGE,
		            "--exempt: %s is a script; name the program that does its TLS",
		            program);
	if (inspection.kind == PROGRAM_INVALID)
		return fail(EXIT_USAGE, "--exempt: cannot run %s: %s", program, inspection.reason);
	if (strchr(program, ':'))
		return fail(EXIT_USAGE, "--exempt: the path %s holds a ':'", program);
	return append_to_variable(EXEMPT_VARIABLE, program);
}

static enum exit_code set_profile(const char *name)
{
	if (!*name)
		return fail(EXIT_USAGE, "--profile needs a name");
	return set_variable("TLSSEP_PROFILE", name);
}

/* The options go into the environment, for the whole tree of processes to read. */
static enum exit_code apply_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "profile", required_argument, NULL, 'p' },
		{ "exempt", required_argument, NULL, 'e' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};

	/* From the program's name on, the options are its own. */
	while (optind < argc && argv[optind][0] == '-') {
		int option = next_option(argc, argv, options);

		if (option == -1)
			break;
		enum exit_code code = option == 'p' ? set_profile(optarg) : add_exemption(optarg);
		if (code != EXIT_OK)
			return code;
	}
	if (optind >= argc)
		return fail(EXIT_USAGE, "usage: tlssep run %s", run_command.arguments);
	return EXIT_OK;
}

/* The user has asked for this program to be under the policy, so it is refused if it cannot be. */
static enum exit_code check_program(const char *path)
{
	struct inspection inspection;
	char program[PATH_MAX];

	inspect_program(path, &inspection);
	const char *obstacle = inspection.reason;
	if (inspection.kind == PROGRAM_INVALID)
		return fail(EXIT_OTHER, "cannot run %s: %s", inspection.path, obstacle);
	if (inspection.kind == PROGRAM_NOT_ELF)
		return fail(EXIT_SETUP, "cannot intercept %s: %s", inspection.path, obstacle);
	if (inspection.kind == PROGRAM_ORDINARY && has_built_in_tls(inspection.path))
		obstacle = "it has a TLS library built in";

	if (!obstacle || is_exempt(inspection.path, program))
		return EXIT_OK;
	return fail(EXIT_SETUP, "cannot intercept %s: %s; " EXEMPT_ADVICE, program, obstacle,
	            program);
}

static enum exit_code run(int argc, char **argv)
{
	char program[PATH_MAX];
	enum exit_code code = apply_options(argc, argv);

	if (code != EXIT_OK)
		return code;
	if (find_program(argv[optind], program) != 0)
		return fail(EXIT_OTHER, "cannot find %s in PATH", argv[optind]);
	code = check_program(program);
	if (code != EXIT_OK)
		return code;
	code = add_preload();
	if (code != EXIT_OK)
		return code;

	execv(program, argv + optind);
	return fail(EXIT_OTHER, "cannot run %s: %s", program, strerror(errno));
}

const struct command run_command = {
	.name = "run",
	.arguments = "[--profile NAME] [--exempt PROGRAM]... -- PROGRAM [ARGUMENT...]",
	.summary = "Run an unmodified OpenSSL or GnuTLS client under the policy",
	.help = "  --profile NAME    the profile that selects a stanza; default: $TLSSEP_PROFILE\n"
		"  --exempt PROGRAM  let that program do its own TLS, which the policy does not "
		"judge\n"
		"\n"
		"The decorator does the TLS of the program and of its descendants. Its verdict\n"
		"replaces the system's CAs, and no option of the program turns it off. Any other\n"
		"handshake is stopped. A static or Go child gets no network, and a set-id one is\n"
		"refused. The exit status is the program's.\n",
	.run = run,
};
