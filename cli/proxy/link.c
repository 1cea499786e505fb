/*
 * One client, from its arrival until the decorator takes both its ends. Nothing here waits.
 *
 *   serve      handshake with the client, connect to the backend, relay
 *   a command  handshake with the client, detach, run
 *   connect    connect to the server, handshake with it, relay
 */
#include "cli/proxy/proxy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/wait.h>

#define DEFAULT_TIMEOUT 30000
#define PATIENCE 2000 /* with one address, while there is another to try */
#define YOUTH 1000    /* a link this young is not dropped to make room */
#define RESOLVE_EVERY 60000
#define RESOLVE_AFTER_FAILURE 1000
#define LINES_PER_SECOND 10
#define PROCESS_IDS (1 << 22) /* the most that Linux allows */

enum stage {
	HANDSHAKING,
	CONNECTING,
	QUEUED /* behind a UNIX socket's full backlog, or the limit on commands */
};

struct link {
	TAILQ_ENTRY(link) by_age;
	enum stage stage;
	int client; /* for a server, our copy of the socket that the decorator has */
	int target, watched;
	struct route route;
	tlssep_desc_t tls;
	bool refused;   /* its handshake has failed, and an alert may be on its way */
	size_t address; /* which of the targets */
	int64_t began, deadline, next_address;
};

static TAILQ_HEAD(, link) links = TAILQ_HEAD_INITIALIZER(links);

/* As a container's first process, we have other children too. */
static bool is_command[PROCESS_IDS];

void complain(const char *format, ...)
{
	static int64_t second;
	static unsigned lines, dropped;
	char line[1024];
	va_list arguments;

	if (second != now_ms() / 1000) {
		second = now_ms() / 1000;
		lines = 0;
	}
	if (lines++ >= LINES_PER_SECOND) {
		dropped++;
		return;
	}
	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	fail(EXIT_OTHER, dropped ? "%s (%u earlier lines dropped)" : "%s", line, dropped);
	dropped = 0;
}

static bool is_server(void)
{
	return loop.settings->tls.flags & TLSSEP_SERVER;
}

static void unwatch(struct link *link)
{
	if (link->watched >= 0)
		epoll_ctl(loop.epoll, EPOLL_CTL_DEL, take_fd(&link->watched), NULL);
}

static void release(struct link *link)
{
	unwatch(link);
	tlssep_close(&link->tls);
	close_fd(&link->client);
	close_fd(&link->target);
	TAILQ_REMOVE(&links, link, by_age);
	loop.links--;
	free(link);
}

/* The client must not take our failure for an empty reply, so it gets no clean end. */
static void cut(const struct link *link)
{
	if (is_server() && !link->refused)
		shutdown(link->client, SHUT_RDWR);
}

PRINTF(2, 3) static void drop(struct link *link, const char *format, ...)
{
	struct address_text from = address_text(&link->route.from);
	char cause[768];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof cause, format, arguments);
	va_end(arguments);
	complain("%s: %s", from.text[0] ? from.text : "local client", cause);
	cut(link);
	release(link);
}

/* From here on, a function that is given a link may free it, and is its caller's last step. */

static void await(struct link *link, enum stage stage, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = link };

	link->stage = stage;
	if (epoll_ctl(loop.epoll, EPOLL_CTL_ADD, fd, &event) == 0)
		link->watched = fd;
	else
		drop(link, "cannot wait for it: %m");
}

static void start_handshake(struct link *link, int socket)
{
	if (socket < 0)
		drop(link, "cannot begin a handshake: %m");
	else if (tlssep_start(&loop.context, socket, &loop.settings->tls, &link->tls))
		drop(link, "%s", tlssep_detail());
	else
		await(link, HANDSHAKING, link->tls.notificationfd, EPOLLIN);
}

static void relay(struct link *link, int plain)
{
	if (tlssep_relay(&link->tls, plain))
		drop(link, "%s", tlssep_detail());
	else
		release(link);
}

static bool introduce(struct link *link)
{
	struct facts facts;

	read_facts(&link->tls, &facts);
	return send_proxy_header(link->target, &link->route, &facts);
}

static void reached(struct link *link)
{
	if (!is_server())
		start_handshake(link, take_fd(&link->target));
	else if (loop.settings->proxy_protocol && !introduce(link))
		drop(link, "cannot write to %s: %m", loop.settings->target);
	else
		relay(link, take_fd(&link->target));
}

static void refresh_targets(int64_t max_age)
{
	static int64_t resolved;

	collect_resolved(&loop.targets);
	if (now_ms() - resolved < max_age)
		return;
	resolved = now_ms();
	resolve_again(loop.settings->target);
}

/* Tries the targets from link->address on. cause is why the one before it failed. */
static void reach(struct link *link, int cause)
{
	for (; link->address < loop.targets.count; link->address++) {
		const struct address *target = &loop.targets.item[link->address];

		close_fd(&link->target);
		link->target = socket(target->any.sa_family,
		                      SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
		if (link->target >= 0 && connect(link->target, &target->any, target->size) == 0)
			return reached(link);
		cause = errno;
		link->stage = QUEUED;
		if (cause == EAGAIN)
			return;
		link->next_address =
			link->address + 1 < loop.targets.count ? deadline_in(PATIENCE) : NEVER;
		if (cause == EINPROGRESS)
			return await(link, CONNECTING, link->target, EPOLLOUT);
	}
	refresh_targets(RESOLVE_AFTER_FAILURE);
	drop(link, "cannot connect to %s: %s", loop.settings->target, strerror(cause));
}

static void reach_next(struct link *link, int cause)
{
	unwatch(link);
	link->address++;
	reach(link, cause);
}

/* In a child. A session of its own keeps a terminal's interrupt from cutting the command short. */
static void become_command(const struct link *link, int plain, const struct facts *facts)
{
	sigset_t none;

	sigemptyset(&none);
	if (export_facts(&link->route, facts) && setsid() >= 0 && dup2(plain, STDIN_FILENO) >= 0 &&
	    dup2(plain, STDOUT_FILENO) >= 0 && setrlimit(RLIMIT_NOFILE, &loop.descriptors) == 0 &&
	    signal(SIGPIPE, SIG_DFL) != SIG_ERR && sigprocmask(SIG_SETMASK, &none, NULL) == 0)
		execvp(loop.settings->command[0], loop.settings->command);
	fail(EXIT_OTHER, "cannot run %s: %m", loop.settings->command[0]);
	cut(link);
	_exit(EXIT_OTHER);
}

static void run(struct link *link)
{
	AUTO_CLOSE int plain = -1;
	struct facts facts;

	link->stage = QUEUED;
	if (loop.commands >= loop.settings->max_commands)
		return;
	read_facts(&link->tls, &facts);
	if (tlssep_detach(&link->tls, &plain))
		return drop(link, "%s", tlssep_detail());
	pid_t child = fork();
	if (child == 0)
		become_command(link, plain, &facts);
	if (child < 0)
		return drop(link, "cannot start a command: %m");
	is_command[child] = true;
	loop.commands++;
	release(link);
}

void commands_reap(void)
{
	for (pid_t child; (child = waitpid(-1, NULL, WNOHANG)) > 0; is_command[child] = false)
		loop.commands -= is_command[child];
}

static void find_target(struct link *link)
{
	link->deadline = deadline_in(loop.settings->tls.handshake_timeout ?: DEFAULT_TIMEOUT);
	if (loop.settings->command)
		return run(link);
	refresh_targets(RESOLVE_EVERY);
	reach(link, 0);
}

static bool is_allowed(struct link *link, char name[static TLSSEP_MAX_NAME_SIZE])
{
	const char *const *allowed = loop.settings->allowed;

	if (!*allowed)
		return true;
	if (tlssep_info(&link->tls, TLSSEP_INFO_PEER_NAME, name, TLSSEP_MAX_NAME_SIZE, NULL))
		return false;
	while (*allowed && strcmp(*allowed, name) != 0)
		allowed++;
	return *allowed;
}

static void finish_handshake(struct link *link)
{
	tlssep_status_t status = tlssep_handshake(&link->tls);
	char name[TLSSEP_MAX_NAME_SIZE] = "";

	if (status == TLSSEP_STATUS_AGAIN)
		return;
	unwatch(link);
	link->refused = status != TLSSEP_STATUS_OK;
	if (link->refused)
		drop(link, "%s", tlssep_detail());
	else if (!is_server())
		relay(link, take_fd(&link->client));
	else if (!is_allowed(link, name))
		drop(link, "the client \"%s\" is not among those of --allow", name);
	else
		find_target(link);
}

void link_begin(int client, const struct address *from)
{
	struct link *link = malloc(sizeof *link);

	/* A plain client is reset by any close before the relay, our exit included. */
	if (!is_server())
		setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		           sizeof(struct linger));
	if (!link) {
		complain("out of memory");
		close(client);
		return;
	}
	*link = (struct link){ .client = client, .target = -1, .watched = -1, .began = now_ms() };
	link->route = route_of(client, from);
	TAILQ_INSERT_TAIL(&links, link, by_age);
	loop.links++;
	if (is_server())
		start_handshake(link, fcntl(client, F_DUPFD_CLOEXEC, 0));
	else
		find_target(link);
}

void link_ready(struct link *link)
{
	int cause = ENOTCONN;

	if (link->stage == HANDSHAKING)
		return finish_handshake(link);
	getsockopt(link->target, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof cause });
	if (cause)
		return reach_next(link, cause);
	unwatch(link);
	reached(link);
}

/* The decorator limits handshakes itself. */
void links_sweep(void)
{
	const struct tunnel *settings = loop.settings;
	int64_t now = now_ms();

	for (struct link *link = TAILQ_FIRST(&links), *next; link; link = next) {
		next = TAILQ_NEXT(link, by_age);
		if (link->stage == HANDSHAKING)
			continue;
		if (now >= link->deadline && settings->command) {
			drop(link, "timed out behind the limit of --max-commands");
		} else if (settings->command) {
			run(link);
		} else if (now >= link->deadline) {
			link->address = loop.targets.count;
			reach_next(link, ETIMEDOUT);
		} else if (link->stage == QUEUED) {
			reach(link, EAGAIN);
		} else if (now >= link->next_address) {
			reach_next(link, ETIMEDOUT);
		}
	}
}

bool links_make_room(void)
{
	struct link *oldest = TAILQ_FIRST(&links);

	if (!oldest || now_ms() - oldest->began < YOUTH)
		return false;
	drop(oldest, "dropped to make room: too many clients are waiting");
	return true;
}
