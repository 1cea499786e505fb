#include "cli/proxy/listener.h"

#include "channel/socket.h"

#include <string.h>
#include <sys/stat.h>

#define FIRST_INHERITED 3 /* see sd_listen_fds(3) */

/* Gives 0 if it is not set to a number. No child must take it as meant for itself. */
static long take_number(const char *variable)
{
	const char *text = getenv(variable) ?: "";
	char *end;
	long number = strtol(text, &end, 10);

	if (*end)
		number = 0;
	unsetenv(variable);
	return number;
}

static bool inherit_one(int fd, struct listener *ret, struct error *error)
{
	int family = socket_option(fd, SO_DOMAIN);

	if ((family != AF_INET && family != AF_INET6 && family != AF_UNIX) ||
	    socket_option(fd, SO_TYPE) != SOCK_STREAM || socket_option(fd, SO_ACCEPTCONN) != 1)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "descriptor %d from systemd is not a listening TCP or UNIX stream "
		            "socket: use ListenStream= with Accept=no",
		            fd);
	*ret = (struct listener){ .socket = fd, .address.size = sizeof ret->address.local };
	if (getsockname(fd, &ret->address.any, &ret->address.size) < 0 ||
	    fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return fail_errno(error, "cannot take a socket from systemd");
	return true;
}

static bool inherit(struct listeners *listeners, struct error *error)
{
	long process = take_number("LISTEN_PID"), count = take_number("LISTEN_FDS");

	unsetenv("LISTEN_FDNAMES");
	if (process != getpid() || count < 1)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "systemd passed no socket to this process (LISTEN_PID, LISTEN_FDS)");
	if (count > MAX_LISTENERS)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "systemd passed %ld sockets, and the limit is %d", count,
		            MAX_LISTENERS);
	for (int i = 0; i < count; i++)
		if (!inherit_one(FIRST_INHERITED + i, &listeners->item[i], error))
			return false;
	listeners->count = (size_t)count;
	return true;
}

bool listeners_find(const char *text, struct listeners *ret, struct error *error)
{
	AUTO_FREE struct addresses *addresses = NULL;
	struct endpoint endpoint;

	*ret = (struct listeners){ .text = text, .inherited = strcmp(text, "systemd") == 0 };
	if (ret->inherited)
		return inherit(ret, error);
	if (!endpoint_parse(text, &endpoint, error) ||
	    endpoint_look_up(&endpoint, &addresses, error) != LOOKUP_FOUND)
		return false;
	ret->item[0] = (struct listener){ .socket = -1, .address = addresses->item[0] };
	ret->count = 1;
	return true;
}

static bool is_stale_socket(const struct address *address)
{
	AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat node;

	if (lstat(address->local.sun_path, &node) < 0 || !S_ISSOCK(node.st_mode))
		return false;
	return connect(probe, &address->any, address->size) < 0 && errno == ECONNREFUSED;
}

/* Gives -1 with errno set. */
static int listen_on(const struct address *address)
{
	int family = address->any.sa_family;
	AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -1;
	if (family == AF_UNIX && is_stale_socket(address))
		unlink(address->local.sun_path);
	if (family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (bind(fd, &address->any, address->size) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return take_fd(&fd);
}

bool listeners_open(struct listeners *listeners, struct error *error)
{
	struct listener *listener = &listeners->item[0];

	if (listeners->inherited)
		return true;
	listener->socket = listen_on(&listener->address);
	if (listener->socket < 0)
		return fail(error, TLSSEP_STATUS_SYSTEM, "cannot listen on %s: %m",
		            listeners->text);
	return true;
}

void listeners_close(struct listeners *listeners)
{
	for (size_t i = 0; i < listeners->count; i++) {
		struct listener *listener = &listeners->item[i];
		bool made_here = listener->socket >= 0 && !listeners->inherited;

		if (made_here && listener->address.any.sa_family == AF_UNIX)
			unlink(listener->address.local.sun_path);
		close_fd(&listener->socket);
	}
	listeners->count = 0;
}
