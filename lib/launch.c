/* Finding a decorator: starting one, or connecting to the service. */
#include "lib/internal.h"

#include "channel/socket.h"
#include "channel/start.h"
#include "paths.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* NULL if it cannot be known. After an upgrade, the kernel adds a mark to the old file's name. */
static const char *own_program(char path[static PATH_MAX])
{
	static const char mark[] = " (deleted)";
	ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);

	if (length <= 0 || length == PATH_MAX)
		return NULL;
	path[length] = '\0';
	if ((size_t)length > strlen(mark) && strcmp(path + length - strlen(mark), mark) == 0)
		path[(size_t)length - strlen(mark)] = '\0';
	return path;
}

/* Gives the socket to the context if the decorator behind it is ready to serve. */
static bool greet(int *socket, const tlssep_context_options_t *who, struct context *context)
{
	uint8_t buffer[REQUEST_MAX];
	char program[PATH_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_u32(&message, PROTOCOL_VERSION);
	put_string(&message, who->program ?: own_program(program));
	put_string(&message, who->profile);
	/* A decorator that could not start has already left its reason. */
	if (!message_send(*socket, &message, NULL, 0) && errno != EPIPE && errno != ECONNRESET)
		return fail_errno(&last_error, "cannot greet the decorator");

	message = MESSAGE(buffer, sizeof buffer);
	if (!message_receive(*socket, &message, NULL, 0))
		return fail(&last_error, TLSSEP_STATUS_LOST, "the decorator exited without a word");
	if (!get_success(&message, &last_error))
		return false;
	context->mode = (tlssep_mode_t)get_u32(&message);
	context->exempt = get_u32(&message);
	context->socket = take_fd(socket);
	return true;
}

/* The context socket of a decorator that tlssep run has started for this process, or -1. */
static int claim_head_start(void)
{
	int64_t deadline = strtoll(variable(HEAD_START_VARIABLE) ?: "0", NULL, 10);
	struct sockaddr_un address;
	int claimed = -1;

	if (now_ms() >= deadline || !head_start_address(deadline, &address))
		return -1;
	AUTO_CLOSE int holder = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (connect(holder, (struct sockaddr *)&address, sizeof address) == 0 &&
	    is_peer(holder, getpid()) && poll_until(holder, POLLIN, deadline) > 0)
		(void)!descriptor_receive(holder, &claimed);
	return above_stdio(claimed);
}

static bool spawn(const tlssep_context_options_t *who, struct context *context)
{
	AUTO_CLOSE int ours = claim_head_start(), theirs = -1;
	pid_t child;

	if (ours >= 0 && greet(&ours, who, context))
		return true;
	close_fd(&ours);
	if (!socket_pair(SOCK_SEQPACKET, &ours, &theirs) ||
	    !start_decorator(theirs, &child, &last_error))
		return false;
	close_fd(&theirs);
	bool greeted = greet(&ours, who, context);

	/* It has forked and gone. The program may have reaped it, so its status means nothing. */
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return greeted;
}

static int connect_service(const char *path)
{
	struct sockaddr_un address;

	if (!unix_address(path, &address, &last_error))
		return -1;
	AUTO_CLOSE int fd = above_stdio(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	if (fd < 0 ||
	    TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0) {
		error_set(&last_error, TLSSEP_STATUS_LOST, "cannot reach the service at %s: %m",
		          path);
		return -1;
	}
	return take_fd(&fd);
}

/* Whoever could put a socket there would see all our plaintext. */
static bool service_installed(void)
{
	struct stat directory;

	return stat(SERVICE_DIRECTORY, &directory) == 0 && directory.st_uid == 0 &&
	       !(directory.st_mode & (S_IWGRP | S_IWOTH)) && access(SERVICE_SOCKET, F_OK) == 0;
}

static bool use_service(const char *path, const tlssep_context_options_t *who,
                        struct context *context)
{
	AUTO_CLOSE int socket = connect_service(path);

	return socket >= 0 && greet(&socket, who, context);
}

bool launch(tlssep_context_options_t options, struct context *context)
{
	const char *config = variable("TLSSEP_CONFIG");
	const char *service = variable("TLSSEP_SOCKET");

	options.profile = options.profile ?: variable("TLSSEP_PROFILE");
	if (options.program && (options.program[0] != '/' || strlen(options.program) >= PATH_MAX))
		return fail(&last_error, TLSSEP_STATUS_INVALID, "the program is no absolute path");
	if (options.profile && strlen(options.profile) >= TLSSEP_MAX_NAME_SIZE)
		return fail(&last_error, TLSSEP_STATUS_INVALID, "the profile's name is too long");
	if (config && service)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "TLSSEP_CONFIG and TLSSEP_SOCKET are both set; choose one");
	if (service)
		return use_service(service, &options, context);
	if (config || variable("TLSSEP_DECORATOR") || !service_installed())
		return spawn(&options, context);

	/* The service stands in wherever the setuid bit has no effect, or the binary is absent. */
	if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1 && spawn(&options, context) &&
	    context->mode == TLSSEP_MODE_SETUID)
		return true;
	close_fd(&context->socket);

	/* A socket that a stopped service left behind is as good as none. */
	AUTO_CLOSE int socket = connect_service(SERVICE_SOCKET);
	return socket >= 0 ? greet(&socket, &options, context) : spawn(&options, context);
}
