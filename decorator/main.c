/*
 * tlssep-decorator: the privilege phases.
 *
 * The library starts us set-id with a socket on CONTEXT_FD, or root starts us as a service. Either
 * way we note who is calling, become one unprivileged user for good, and only then read anything.
 * The service also starts us again as its spare, which is that user already.
 */
#include "channel/socket.h"
#include "decorator/boot/listener.h"
#include "decorator/boot/privilege.h"
#include "decorator/boot/rehearsal.h"
#include "decorator/boot/spare.h"
#include "decorator/boot/spawner.h"
#include "decorator/process/forbidden.h"
#include "decorator/process/process.h"
#include "paths.h"

#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

#define PROCESSES_PER_USER 1024

static noreturn void usage(void)
{
	die(TLSSEP_STATUS_INVALID,
	    "libtlssep starts this program itself; as a service, its usage is: "
	    "tlssep-decorator --listen PATH|- [--profile NAME] [--processes-per-user N]");
}

static const char *absolute_or_die(const char *path)
{
	char *absolute;

	if (path[0] == '/')
		return path;
	AUTO_FREE char *directory = getcwd(NULL, 0);
	if (!directory || asprintf(&absolute, "%s/%s", directory, path) < 0)
		die_errno("cannot find the working directory");
	return absolute;
}

/* Whether the set-id bits have made us the tlssep user, for a caller who is someone else. */
static bool runs_setuid(uid_t *ret_uid, gid_t *ret_gid)
{
	if (!service_account(ret_uid, ret_gid))
		return false;
	return geteuid() == *ret_uid && getuid() != *ret_uid;
}

static void start_for_parent(const char *config, struct caller *caller)
{
	uid_t uid;
	gid_t gid;

	if (socket_option(CONTEXT_FD, SO_TYPE) != SOCK_SEQPACKET)
		usage();
	/* libcrypto's constructor has read the environment already, so clearing it is too late. */
	if (getauxval(AT_SECURE) && environ && environ[0])
		die(TLSSEP_STATUS_INVALID,
		    "the decorator must be started with an empty environment");
	identify_parent_or_die(caller);

	/* A caller that brings its own policy gets its own rights and no more. */
	if (!config && runs_setuid(&uid, &gid)) {
		caller->mode = TLSSEP_MODE_SETUID;
		become_or_die(uid, gid);
		drop_capabilities_or_die();
	} else {
		caller->mode = TLSSEP_MODE_SAME_USER;
		become_or_die(getuid(), getgid());
		caller->config = config ? absolute_or_die(config) : NULL;
	}
	forbid_inspection_or_die();
	closefrom(CONTEXT_FD + 1);
	reset_inherited_state_or_die();
	detach_from_stdio_or_die();

	/*
	 * The caller reaps this process, and so has no child of ours to wait for. If it inherits
	 * the others as a subreaper, it knows them by their session, which has this process's id.
	 */
	bool in_own_session = setsid() >= 0;
	pid_t spawner = fork_named("tlssep-spawner");
	if (spawner < 0)
		die_fork("cannot start the decorator");
	if (spawner > 0)
		_exit(0);
	/* The first call fails if the caller made that process the leader of a group. */
	if (!in_own_session)
		setsid();
	spawner_prepare();
}

struct service_options {
	const char *path, *profile;
	unsigned processes_per_user;
};

static unsigned parse_processes_or_die(const char *text)
{
	char *end;
	unsigned long count = strtoul(text, &end, 10);

	/* With fewer than a spawner, a keeper and a worker, a user could make no connection. */
	if (*end != '\0' || count < 3 || count > INT32_MAX)
		usage();
	return (unsigned)count;
}

static struct service_options parse_service_options_or_die(char **arguments)
{
	struct service_options options = { .processes_per_user = PROCESSES_PER_USER };

	for (; arguments[0]; arguments += 2) {
		const char *name = arguments[0], *value = arguments[1];

		if (!value || !*value)
			usage();
		if (strcmp(name, "--listen") == 0)
			options.path = value;
		else if (strcmp(name, "--profile") == 0)
			options.profile = value;
		else if (strcmp(name, "--processes-per-user") == 0)
			options.processes_per_user = parse_processes_or_die(value);
		else
			usage();
	}
	if (!options.path)
		usage();
	return options;
}

static void identify_service_caller_or_die(const char *bound_profile, struct caller *caller)
{
	caller->mode = TLSSEP_MODE_SERVICE;
	caller->bound_profile = bound_profile;
	identify_peer_or_die(CONTEXT_FD, caller);
}

/* Returns once for each caller that no spare takes, in a process of its own. */
static void start_as_service(char **arguments, struct caller *caller)
{
	uid_t uid;
	gid_t gid;

	closefrom(CONTEXT_FD);
	struct service_options options = parse_service_options_or_die(arguments);
	if (!service_account(&uid, &gid))
		die(TLSSEP_STATUS_ISOLATION, "%s is not installed setuid and setgid tlssep",
		    DECORATOR_PATH);
	if (getuid() != 0 && getuid() != uid)
		die(TLSSEP_STATUS_DENIED, "only root or the tlssep user may start the service");
	if (seteuid(getuid()) < 0)
		die_errno("cannot return to the real user");

	int listener = listener_socket_or_die(options.path, options.profile);
	become_or_die(uid, gid);
	drop_capabilities_or_die();
	forbid_inspection_or_die();
	reset_inherited_state_or_die();

	listen_for_callers(listener, options.processes_per_user, options.profile);
	setsid();
	identify_service_caller_or_die(options.profile, caller);
	detach_from_stdio_but_log_or_die();
	spawner_prepare();
}

/* Whoever starts a spare chooses its profile and its caller, so that must be the tlssep user. */
static void start_as_spare(const char *bound_profile, struct caller *caller)
{
	uid_t uid;
	gid_t gid;

	forbid_inspection_or_die();
	if (!service_account(&uid, &gid) || getuid() != uid)
		die(TLSSEP_STATUS_DENIED, "only the service may start a spare");
	if (socket_option(CONTEXT_FD, SO_TYPE) != SOCK_SEQPACKET)
		usage();
	reset_inherited_state_or_die();
	setsid();

	spare_begin();
	spawner_prepare();
	rehearse_handshake();
	listener_await_caller();
	identify_service_caller_or_die(bound_profile, caller);
}

int main(int argc, char **argv)
{
	static struct caller caller;

#ifdef __SANITIZE_ADDRESS__
	forbidden_make_fatal();
#endif
	if (argc < 1)
		usage();
	if (argc == 1)
		start_for_parent(NULL, &caller);
	else if (argc == 3 && strcmp(argv[1], "--config") == 0)
		start_for_parent(argv[2], &caller);
	else if (argc <= 3 && strcmp(argv[1], "--spare") == 0)
		start_as_spare(argv[2], &caller);
	else
		start_as_service(argv + 1, &caller);
	spawner_run(&caller);
}
