/* tlssep run: starts an unmodified program with the preload. */
#include "cli/run/head-start.h"
#include "cli/run/inspect.h"

#include "channel/util.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#define PRELOAD_NAME "libtlssep-preload.so"

static char *join(const char *first, const char *separator, const char *second)
{
	char *joined;

	return asprintf(&joined, "%s%s%s", first, separator, second) < 0 ? NULL : joined;
}

/* The preload belongs with the library that we have loaded, whether installed or just built. */
static char *find_preload(void)
{
	static const char *const places[] = { "/tlssep/", "/../preload/" };
	Dl_info library;
	AUTO_FREE char *path = dladdr(tlssep_init, &library) ? strdup(library.dli_fname) : NULL;
	const char *directory = path ? dirname(path) : NULL;

	for (size_t i = 0; directory && i < COUNT(places); i++) {
		AUTO_FREE char *candidate = join(directory, places[i], PRELOAD_NAME);

		if (candidate && access(candidate, R_OK) == 0)
			return realpath(candidate, NULL);
	}
	return NULL;
}

/* As the shell would find it. */
static char *find_program(const char *name)
{
	if (strchr(name, '/'))
		return strdup(name);

	AUTO_FREE char *directories = strdup(getenv("PATH") ?: "/usr/bin:/bin");
	for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
		AUTO_FREE char *candidate = join(*directory ? directory : ".", "/", name);
		struct stat file;

		if (candidate && stat(candidate, &file) == 0 && S_ISREG(file.st_mode) &&
		    access(candidate, X_OK) == 0)
			return TAKE(candidate);
	}
	return NULL;
}

static enum exit_code set_environment(const char *profile)
{
	AUTO_FREE char *preload = find_preload();
	const char *others = getenv("LD_PRELOAD") ?: "";

	if (getauxval(AT_SECURE))
		return fail(EXIT_SETUP, "the loader ignores preloads while the real and effective "
		                        "IDs differ");
	if (!preload)
		return fail(EXIT_SETUP, "cannot find " PRELOAD_NAME " beside libtlssep");
	if (strpbrk(preload, " :$"))
		return fail(EXIT_SETUP, "cannot preload %s: its path holds a space, ':' or '$'",
		            preload);

	/* Others keep their place in front, as the sanitizers' runtimes demand. */
	AUTO_FREE char *list = join(others, *others ? ":" : "", preload);
	if (!list || setenv("LD_PRELOAD", list, 1) < 0 ||
	    (profile && setenv("TLSSEP_PROFILE", profile, 1) < 0))
		return fail(EXIT_OTHER, "cannot set the environment: %s", strerror(errno));
	return EXIT_OK;
}

static enum exit_code run(int argc, char **argv)
{
	static const struct option options[] = {
		{ "profile", required_argument, NULL, 'p' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *profile = NULL;

	/* From the program's name on, the options are its own. */
	while (optind < argc && argv[optind][0] == '-' && next_option(argc, argv, options) != -1)
		profile = optarg;
	if (optind >= argc)
		return fail(EXIT_USAGE, "usage: tlssep run %s", run_command.arguments);
	if (profile && !*profile)
		return fail(EXIT_USAGE, "--profile needs a name");

	AUTO_FREE char *program = find_program(argv[optind]);
	if (!program)
		return fail(EXIT_OTHER, "cannot find %s in PATH", argv[optind]);
	enum exit_code code = inspect_program(program) ?: set_environment(profile);
	if (code != EXIT_OK)
		return code;
	head_start();
	execv(program, argv + optind);
	return fail(EXIT_OTHER, "cannot run %s: %s", program, strerror(errno));
}

const struct command run_command = {
	.name = "run",
	.arguments = "[--profile NAME] -- PROGRAM [ARGUMENT...]",
	.summary = "Run an unmodified OpenSSL or GnuTLS client under the policy",
	.help = "  --profile NAME  the profile that selects a stanza; default: $TLSSEP_PROFILE\n"
		"\n"
		"The decorator does the TLS of the program and of its children. Its verdict\n"
		"replaces the system's CAs, and no option of the program turns it off. Static, Go\n"
		"and set-id programs are refused. The exit status is the program's.\n",
	.run = run,
};
