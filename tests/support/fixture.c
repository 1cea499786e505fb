#include "fixture.h"

#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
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

void fixture_begin(void)
{
	const char *command = getenv("TLSSEP_CLI");
	const char *decorator = getenv("TLSSEP_TEST_DECORATOR");

	if (!command)
		errx(1, "TLSSEP_CLI is not set: run this with `meson test`");
	if (decorator)
		must(setenv("TLSSEP_DECORATOR", decorator, 1));
	must(mkdtemp(directory) ? 0 : -1);

	pid_t child = fork_child();
	if (child == 0) {
		must(dup2(must(open("/dev/null", O_WRONLY | O_CLOEXEC)), STDOUT_FILENO));
		must(execl(command, command, "dev", directory, NULL));
	}
	assert_child_passes(child);

	/* With the default action, every test shows that the library raises no SIGPIPE. */
	must(sigaction(SIGPIPE, &(struct sigaction){ .sa_handler = SIG_DFL }, NULL));
	cmocka_set_test_filter(getenv("TLSSEP_TEST_ONLY"));
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

int fixture_end(int failures)
{
	/* A test that failed may have left a connection open, and so its decorator. */
	if (failures == 0)
		assert_soon(find_processes(directory, "").count == 0);
	must(nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
	return failures != 0;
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
