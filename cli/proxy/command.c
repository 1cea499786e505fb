#include "cli/proxy/command.h"

#include "cli/cli.h"
#include "cli/proxy/log.h"

#include <sys/resource.h>
#include <sys/wait.h>

#define PROCESS_IDS (1 << 22) /* the most that Linux allows */

/* As a container's first process, we have other children too. Unused pages take no memory. */
static bool is_command[PROCESS_IDS];
static size_t running;

static struct rlimit original_limit;

size_t raise_descriptor_limit(void)
{
	getrlimit(RLIMIT_NOFILE, &original_limit);
	struct rlimit raised = { original_limit.rlim_max, original_limit.rlim_max };

	if (setrlimit(RLIMIT_NOFILE, &raised) < 0)
		return (size_t)original_limit.rlim_cur;
	return (size_t)raised.rlim_cur;
}

/* In the child. Returns only after a failure, with errno set. */
static void become(char **command, int plain, const struct client_ends *ends,
                   const struct facts *facts)
{
	/* A session of its own keeps a terminal's interrupt from cutting the command short. */
	if (setsid() < 0 || !export_facts(ends, facts))
		return;
	if (dup2(plain, STDIN_FILENO) < 0 || dup2(plain, STDOUT_FILENO) < 0)
		return;
	if (setrlimit(RLIMIT_NOFILE, &original_limit) < 0)
		return;
	execvp(command[0], command);
}

bool command_start(char **command, tlssep_desc_t *tls, int client, const struct client_ends *ends,
                   struct error *error)
{
	AUTO_CLOSE int plain = -1;
	struct facts facts;

	read_facts(tls, &facts);
	tlssep_status_t status = tlssep_detach(tls, &plain);
	if (status != TLSSEP_STATUS_OK)
		return fail(error, status, "%s", tlssep_detail());

	pid_t child = fork();
	if (child == 0) {
		become(command, plain, ends, &facts);
		complain(ABOUT_A_TARGET, "cannot run %s: %m", command[0]);
		shutdown(client, SHUT_RDWR);
		_exit(EXIT_OTHER);
	}
	if (child < 0) {
		error_set_errno(error, "cannot start a process for the command");
		/* Before plain is closed, which would pass for an empty reply. */
		shutdown(client, SHUT_RDWR);
		return false;
	}
	is_command[child] = true;
	running++;
	return true;
}

void commands_reap(void)
{
	for (;;) {
		pid_t child = waitpid(-1, NULL, WNOHANG);

		if (child <= 0)
			return;
		if (is_command[child])
			running--;
		is_command[child] = false;
	}
}

size_t commands_running(void)
{
	return running;
}
