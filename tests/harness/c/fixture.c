#include "fixture.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "processes.h"

static char directory[] = "/tmp/tlssep-test-XXXXXX";
static tlssep_context_t context;
static int descriptors;

struct path scratch(const char *name)
{
	struct path path;

	must(snprintf(path.text, sizeof path.text, "%s/%s", directory, name));
	return path;
}

int scratch_file(const void *bytes, int size)
{
	struct path path = scratch("file-XXXXXX");
	int fd = must(mkostemp(path.text, O_CLOEXEC));

	must(unlink(path.text));
	assert_int_equal(pwrite(fd, bytes, (size_t)size, 0), size);
	return fd;
}

void configure(const char *text)
{
	/* A path that was never used before tells this decorator's processes from all others. */
	struct path path = scratch("XXXXXX.cfg");
	int fd = must(mkostemps(path.text, 4, O_CLOEXEC));
	static const char *const files[][2] = {
		{ "capath", "ca.pem" },
		{ "client_capath", "ca.pem" },
		{ "certpath", "localhost.pem" },
		{ "privkeypath", "localhost.key" },
		{ "client_certpath", "client.pem" },
		{ "client_privkeypath", "client.key" },
		{ "log_socket", "log" },
	};

	for (size_t i = 0; i < COUNT(files); i++)
		must(dprintf(fd, "%s = \"%s/%s\";\n", files[i][0], directory, files[i][1]));
	must(dprintf(fd, "%s\n", text));
	must(close(fd));
	must(setenv("TLSSEP_CONFIG", path.text, 1));
}

static void make_identities(void)
{
	const char *command = getenv("TLSSEP_CLI");

	if (!command)
		errx(1, "TLSSEP_CLI is not set: run this with `meson test`");
	must(mkdtemp(directory) ? 0 : -1);

	if (in_child()) {
		must(dup2(must(open("/dev/null", O_WRONLY | O_CLOEXEC)), STDOUT_FILENO));
		must(execl(command, command, "dev", directory, NULL));
	}
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

/* Prints the output. A decorator is nobody's child, so only this tells of a sanitizer's finding. */
static bool shows_no_finding(FILE *output)
{
	char line[4096];
	bool clean = true;

	must(fseek(output, 0, SEEK_SET));
	while (fgets(line, sizeof line, output)) {
		must(fputs(line, stdout));
		clean &= !strstr(line, "Sanitizer") && !strstr(line, "runtime error") &&
		         !strstr(line, "made the forbidden system call");
	}
	return clean;
}

/* Outlives the tests, even if they abort, and gives the exit status. */
static int supervise(pid_t tests, FILE *output)
{
	int status, left;

	must(waitpid(tests, &status, 0));
	int64_t deadline = now() + (status == 0 ? PATIENCE : 0);
	while ((left = find_processes(directory, "").count) > 0 && now() < deadline)
		nap(1);
	bool clean = shows_no_finding(output);
	if (WIFSIGNALED(status))
		print_error("\nThe tests ended with: %s\n", strsignal(WTERMSIG(status)));
	else if (status == 0 && left > 0)
		print_error("%d of the decorator's processes outlived the tests\n", left);
	must(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
	return status != 0 || left > 0 || !clean;
}

void fixture_begin(void)
{
	const char *decorator = getenv("TLSSEP_TEST_DECORATOR");

	if (decorator)
		must(setenv("TLSSEP_DECORATOR", decorator, 1));
	make_identities();

	struct path path = scratch("output");
	FILE *output = fopen(path.text, "a+e");
	if (!output)
		err(1, "%s", path.text);
	pid_t tests = must(fork());
	if (tests != 0)
		exit(supervise(tests, output));
	must(dup2(fileno(output), STDOUT_FILENO));
	must(dup2(fileno(output), STDERR_FILENO));
	must(fclose(output));

	/* With the default action, every test shows that the library raises no SIGPIPE. */
	must(sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL));
	cmocka_set_test_filter(getenv("TLSSEP_TEST_ONLY"));
}

int fixture_setup(void **state)
{
	alarm(WATCHDOG);
	must(unsetenv("TLSSEP_PROFILE"));
	must(unsetenv("TLSSEP_SOCKET"));
	configure("");
	descriptors = count_descriptors(getpid());
	assert_ok(tlssep_init(&context));
	*state = &context;
	return 0;
}

int fixture_teardown(void **state)
{
	assert_ok(tlssep_terminate(*state));
	assert_int_equal(count_descriptors(getpid()), descriptors);
	return 0;
}
