#include "preload/guard/launcher.h"

#include "preload/guard/exempt.h"
#include "preload/guard/inspect.h"
#include "preload/preload.h"

#include <seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define EXIT_SETUP 3 /* as for the tlssep command */
#define EXIT_CANNOT_RUN 127

/* The 32-bit programs that this kernel may run. A call of any other architecture fails. */
static const uint32_t other_architectures[] = {
#if defined(__x86_64__)
	SCMP_ARCH_X86,
#elif defined(__aarch64__)
	SCMP_ARCH_ARM,
#endif
	SCMP_ARCH_NATIVE,
};

/* These give 0 or a negative errno value, like libseccomp. */

static int build_filter(scmp_filter_ctx filter)
{
	int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));

	for (size_t i = 0; result == 0 && other_architectures[i] != SCMP_ARCH_NATIVE; i++)
		result = seccomp_arch_add(filter, other_architectures[i]);
	if (result < 0)
		return result;

	/* io_uring can make sockets too. */
	result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(io_uring_setup), 0);
	if (result < 0)
		return result;
	result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(socket), 1,
	                          SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, AF_INET));
	if (result < 0)
		return result;
	return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(socket), 1,
	                        SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, AF_INET6));
}

/* Loading the filter also sets no_new_privs. Every descendant inherits both. */
static int forbid_ip_sockets(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);

	if (!filter)
		return -ENOMEM;
	int result = build_filter(filter);
	if (result == 0)
		result = seccomp_load(filter);
	seccomp_release(filter);
	return result;
}

/* False if the program must not start. */
static bool prepare(const char *path)
{
	struct inspection inspection;
	char program[PATH_MAX];

	inspect_program(path, &inspection);
	if (inspection.kind != PROGRAM_UNSEEN && inspection.kind != PROGRAM_PRIVILEGED)
		return true;
	if (is_exempt(inspection.path, program))
		return true;

	if (inspection.kind == PROGRAM_PRIVILEGED) {
		complain("cannot intercept %s: %s; " EXEMPT_ADVICE, program, inspection.reason,
		         program);
		return false;
	}
	int result = forbid_ip_sockets();
	if (result < 0) {
		complain("cannot take the network from %s (%s), and %s; " EXEMPT_ADVICE, program,
		         strerror(-result), inspection.reason, program);
		return false;
	}
	complain("%s and its children get no network: %s; " EXEMPT_ADVICE, program,
	         inspection.reason, program);
	return true;
}

int main(int argc, char **argv)
{
	const char *given = getenv(LAUNCHER_VARIABLE);
	char path[PATH_MAX];

	(void)argc;
	if (!given) {
		complain(LAUNCHER_NAME " is a part of tlssep run, and has no use by itself");
		return EXIT_CANNOT_RUN;
	}
	snprintf(path, sizeof path, "%s", given);
	unsetenv(LAUNCHER_VARIABLE);
	if (!prepare(path))
		return EXIT_SETUP;

	/* We have the preload too, and its execve() would start us again. */
	syscall(SYS_execve, path, argv, environ);
	complain("cannot run %s: %s", path, strerror(errno));
	return EXIT_CANNOT_RUN;
}
