/* Finding a decorator: starting one, or connecting to the service. */
#include "lib/internal.h"

#include "channel/socket.h"
#include "channel/start.h"
#include "lib/reap.h"
#include "paths.h"

#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

#define DEFAULT_TIMEOUT_MS 30000

/* How long a caller that merely prefers the service waits for it. */
#define PREFERENCE_MS 1000

/* A decorator needs a fraction of this much memory to load its libraries and answer. */
#define AMPLE_MEMORY ((rlim_t)64 * 1024 * 1024)

/* What one call of tlssep_init_with() asks for. */
struct greeting {
	const char *program, *profile; /* either may be NULL */
	const int *log_socket;         /* may be NULL */
	bool prefers_service;
	int64_t deadline;
};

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

static bool is_scarce(unsigned resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) == 0 && limit.rlim_cur < AMPLE_MEMORY;
}

/* A decorator that the loader could not map has had no chance to say so. */
static bool fail_unanswered(bool inherits_our_limits)
{
	if (inherits_our_limits && is_scarce(RLIMIT_AS))
		return fail(
			&last_error, TLSSEP_STATUS_LIMIT,
			"the decorator cannot start in the address space that RLIMIT_AS allows");
	if (inherits_our_limits && is_scarce(RLIMIT_DATA))
		return fail(&last_error, TLSSEP_STATUS_LIMIT,
		            "the decorator cannot start in the memory that RLIMIT_DATA allows");
	return fail(&last_error, TLSSEP_STATUS_LOST, "the decorator exited without a word");
}

/* Fills in the context if the decorator behind its socket is ready to serve. */
static bool greet(const struct greeting *greeting, struct context *context)
{
	uint8_t buffer[REQUEST_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);

	put_u32(&message, PROTOCOL_VERSION);
	put_string(&message, greeting->program);
	put_string(&message, greeting->profile);
	/* The first packet always fits. A decorator that is gone has already left its reason. */
	if (!message_send(context->socket, &message, greeting->log_socket,
	                  greeting->log_socket ? 1 : 0) &&
	    errno != EPIPE && errno != ECONNRESET)
		return fail_errno(&last_error, "cannot greet the decorator");

	int events = poll_until(context->socket, POLLIN, greeting->deadline);
	if (events < 0)
		return fail_errno(&last_error, "cannot wait for the decorator");
	if (events == 0)
		return fail(&last_error, TLSSEP_STATUS_TIMEOUT,
		            "the decorator did not answer in time");

	message = MESSAGE(buffer, sizeof buffer);
	if (!message_receive(context->socket, &message, NULL, MSG_DONTWAIT))
		return fail_unanswered(context->decorator != 0);
	if (!get_success(&message, &last_error))
		return false;
	context->mode = (tlssep_mode_t)get_u32(&message);
	context->exempt = get_u32(&message);
	return true;
}

void leave_decorator(struct context *context)
{
	close_fd(&context->socket);
	reap_decorator(context->decorator);
	context->decorator = 0;
	reap_lingering();
}

static bool spawn(const struct greeting *greeting, struct context *context)
{
	AUTO_CLOSE int theirs = -1;
	pid_t child;

	if (!socket_pair(SOCK_SEQPACKET, &context->socket, &theirs))
		return false;
	if (!start_decorator(theirs, &child, &last_error))
		return false;
	close_fd(&theirs);
	context->decorator = child;

	bool greeted = greet(greeting, context);
	reap_child(child, greeting->deadline);
	return greeted;
}

/* A timeout of 0 is no limit. */
static bool set_send_timeout(int fd, int ms)
{
	struct timeval timeout = { .tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000 };

	return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0;
}

/* A UNIX socket cannot be polled for room in a backlog, but the wait obeys SO_SNDTIMEO. */
static bool connect_by(int fd, const struct sockaddr_un *address, int64_t deadline)
{
	for (;;) {
		if (!set_send_timeout(fd, MAX(ms_until(deadline), 1)))
			return false;
		if (connect(fd, (const struct sockaddr *)address, sizeof *address) == 0)
			return set_send_timeout(fd, 0);
		if (errno != EINTR && errno != EAGAIN)
			return false;
		if (now_ms() >= deadline) {
			errno = ETIMEDOUT;
			return false;
		}
	}
}

/* The status is LOST if no service listens there. */
static bool connect_service(const char *path, int64_t deadline, struct context *context)
{
	struct sockaddr_un address;

	if (!unix_address(path, &address, &last_error))
		return false;
	AUTO_CLOSE int fd = above_stdio(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	if (fd < 0)
		return fail_errno(&last_error, "cannot make a socket for the service");

	if (connect_by(fd, &address, deadline)) {
		context->socket = take_fd(&fd);
		return true;
	}
	if (errno == ETIMEDOUT)
		return fail(&last_error, TLSSEP_STATUS_TIMEOUT,
		            "the service at %s did not accept in time", path);
	if (errno == ENOMEM || errno == ENFILE)
		return fail_errno(&last_error, "cannot connect to the service");
	return fail(&last_error, TLSSEP_STATUS_LOST, "cannot reach the service at %s: %m", path);
}

/* Whoever could put a socket there would see all our plaintext. */
static bool service_installed(void)
{
	struct stat directory;

	if (stat(SERVICE_DIRECTORY, &directory) < 0)
		return false;
	if (directory.st_uid != 0 || directory.st_mode & (S_IWGRP | S_IWOTH))
		return false;
	return access(SERVICE_SOCKET, F_OK) == 0;
}

static bool use_service(const char *path, const struct greeting *greeting, struct context *context)
{
	return connect_service(path, greeting->deadline, context) && greet(greeting, context);
}

/*
 * A service that is stuck, full or of another version must not fail a caller that could do without
 * it. So this leaves at least half of the time for the usual order, and reports no failure.
 */
static bool try_service_first(const struct greeting *greeting, struct context *context)
{
	struct greeting brief = *greeting;
	struct error earlier = last_error;

	brief.deadline = deadline_in(MIN(PREFERENCE_MS, ms_until(greeting->deadline) / 2));
	if (use_service(SERVICE_SOCKET, &brief, context))
		return true;
	leave_decorator(context);
	last_error = earlier;
	return false;
}

/* The service stands in wherever the setuid bit has no effect, or the binary is absent. */
static bool spawn_or_use_service(const struct greeting *greeting, struct context *context)
{
	if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1) {
		if (greeting->prefers_service && try_service_first(greeting, context))
			return true;

		bool spawned = spawn(greeting, context);
		if (spawned && context->mode == TLSSEP_MODE_SETUID)
			return true;
		if (!spawned && last_error.status == TLSSEP_STATUS_TIMEOUT)
			return false;
		leave_decorator(context);
	}

	if (connect_service(SERVICE_SOCKET, greeting->deadline, context))
		return greet(greeting, context);
	/* A socket that a stopped service left behind is as good as none. A busy service is not. */
	if (last_error.status != TLSSEP_STATUS_LOST)
		return false;
	return spawn(greeting, context);
}

static bool find_decorator(const struct greeting *greeting, struct context *context)
{
	const char *config = variable("TLSSEP_CONFIG");
	const char *service = variable("TLSSEP_SOCKET");

	if (config && service)
		return fail(&last_error, TLSSEP_STATUS_INVALID,
		            "TLSSEP_CONFIG and TLSSEP_SOCKET are both set; choose one");
	if (service)
		return use_service(service, greeting, context);
	if (config || variable("TLSSEP_DECORATOR") || !service_installed())
		return spawn(greeting, context);
	return spawn_or_use_service(greeting, context);
}

bool launch(tlssep_context_options_t options, struct context *context)
{
	unsigned long timeout = options.timeout ?: DEFAULT_TIMEOUT_MS;
	char program[PATH_MAX];

	if (options.program && (options.program[0] != '/' || strlen(options.program) >= PATH_MAX))
		return fail(&last_error, TLSSEP_STATUS_INVALID, "the program is no absolute path");

	struct greeting greeting = {
		.program = options.program ?: own_program(program),
		.profile = options.profile ?: variable("TLSSEP_PROFILE"),
		.log_socket = options.log_socket,
		.prefers_service = options.flags & TLSSEP_PREFER_SERVICE,
		.deadline = deadline_in((int64_t)MIN(timeout, (unsigned long)INT32_MAX)),
	};
	if (greeting.profile && strlen(greeting.profile) >= TLSSEP_MAX_NAME_SIZE)
		return fail(&last_error, TLSSEP_STATUS_INVALID, "the profile's name is too long");

	(void)snprintf(context->program, sizeof context->program, "%s", greeting.program ?: "");
	(void)snprintf(context->profile, sizeof context->profile, "%s", greeting.profile ?: "");
	context->flags = options.flags;

	reap_lingering();
	if (find_decorator(&greeting, context))
		return true;
	leave_decorator(context);
	return false;
}
