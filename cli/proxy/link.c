/*
 * Nothing here waits. A link goes through these stages, and may skip those that it need not wait
 * in:
 *
 *   serve      SILENT, HANDSHAKING with the client, QUEUED, CONNECTING to the backend, relay
 *   a command  SILENT, HANDSHAKING with the client, QUEUED, detach and run
 *   connect    QUEUED, CONNECTING to the server, HANDSHAKING with it, relay
 */
#include "cli/proxy/link.h"

#include "channel/dialer.h"
#include "channel/socket.h"
#include "cli/proxy/command.h"
#include "cli/proxy/log.h"
#include "cli/proxy/probe.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>

enum stage {
	SILENT, /* the client has sent nothing, and so costs the decorator nothing */
	HANDSHAKING,
	QUEUED, /* behind the limit on commands, or a look-up of the target */
	CONNECTING,
	STAGE_COUNT
};

/* For how many milliseconds a link is safe from being dropped to make room. */
#define SILENT_YOUTH 250
#define YOUTH 1000

/*
 * While fewer handshakes than this are under way, the next does not wait for the client's hello.
 * The worker then prepares it while the hello is on its way.
 */
#define HEAD_STARTS 8

struct link {
	TAILQ_ENTRY(link) in_stage;
	enum stage stage;
	int64_t entered, deadline;
	int watched; /* the descriptor that is in epoll, or -1 */

	int client; /* for a server, the decorator has a copy of it from the handshake on */
	struct client_ends ends;
	char *stranger; /* for connect: why this client may not borrow an identity, or NULL */

	tlssep_desc_t tls;
	bool refused; /* its handshake has failed, and an alert may be on its way */

	struct target *target;
	struct addresses *addresses;
	struct dialer dialer;
};

/* The links of each stage, the oldest first. */
static struct {
	TAILQ_HEAD(, link) links;
	size_t count;
} stages[STAGE_COUNT];

static const struct settings *settings;
static tlssep_context_t *context;
static int epoll;

void links_set_up(const struct settings *our_settings, tlssep_context_t *our_context, int our_epoll)
{
	settings = our_settings;
	context = our_context;
	epoll = our_epoll;
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		TAILQ_INIT(&stages[stage].links);
}

size_t links_count(void)
{
	size_t count = 0;

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		count += stages[stage].count;
	return count;
}

static bool is_server(void)
{
	return settings->tls.flags & TLSSEP_SERVER;
}

static void unwatch(struct link *link)
{
	if (link->watched >= 0)
		epoll_ctl(epoll, EPOLL_CTL_DEL, take_fd(&link->watched), NULL);
}

static void join_stage(struct link *link, enum stage stage)
{
	link->stage = stage;
	link->entered = now_ms();
	TAILQ_INSERT_TAIL(&stages[stage].links, link, in_stage);
	stages[stage].count++;
}

static void leave_stage(struct link *link)
{
	unwatch(link);
	TAILQ_REMOVE(&stages[link->stage].links, link, in_stage);
	stages[link->stage].count--;
}

static void move_to(struct link *link, enum stage stage)
{
	leave_stage(link);
	join_stage(link, stage);
}

/* From here on, a function that is given a link may free it, and is then its caller's last step. */

static void release(struct link *link)
{
	leave_stage(link);
	tlssep_close(&link->tls);
	close_fd(&link->client);
	close_fd(&link->dialer.socket);
	free(link->addresses);
	free(link->stranger);
	free(link);
}

/* The client must not take our failure for an empty reply, so it gets no clean end. */
static void cut(struct link *link)
{
	if (is_server() && !link->refused)
		shutdown(link->client, SHUT_RDWR);
	release(link);
}

PRINTF(3, 4) static void drop(struct link *link, enum topic topic, const char *format, ...)
{
	struct address_text from = address_text(&link->ends.from);
	char cause[768];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof cause, format, arguments);
	va_end(arguments);
	complain(topic, "%s: %s", from.text[0] ? from.text : "local client", cause);
	cut(link);
}

static void await(struct link *link, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = link };

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0)
		link->watched = fd;
	else
		drop(link, ABOUT_US, "cannot wait for it: %m");
}

/* Whether the client has broken off with nothing sent. After a clean end it may still be reading.
 */
static bool client_is_gone(struct link *link)
{
	if (!is_server())
		return peek_at(link->client) == INPUT_RESET;
	return tlssep_peek(&link->tls, NULL, 1, &(int){ 0 }) == TLSSEP_STATUS_TRUNCATED;
}

static void start_handshake(struct link *link, int socket)
{
	move_to(link, HANDSHAKING);
	if (socket < 0)
		drop(link, ABOUT_US, "cannot begin a handshake: %m");
	else if (tlssep_start(context, socket, &settings->tls, &link->tls) != TLSSEP_STATUS_OK)
		drop(link, ABOUT_US, "%s", tlssep_detail());
	else
		await(link, link->tls.notificationfd, EPOLLIN);
}

static void relay(struct link *link, int plain)
{
	if (tlssep_relay(&link->tls, plain) == TLSSEP_STATUS_OK)
		release(link);
	else
		drop(link, ABOUT_A_CLIENT, "%s", tlssep_detail());
}

static bool introduce_client(struct link *link)
{
	struct facts facts;

	if (settings->proxy_protocol == PROXY_NONE)
		return true;
	read_facts(&link->tls, &facts);
	return send_proxy_header(link->dialer.socket, settings->proxy_protocol, &link->ends,
	                         &facts);
}

static void reached_target(struct link *link)
{
	if (!is_server()) {
		link->deadline = deadline_in(settings_timeout(settings));
		start_handshake(link, take_fd(&link->dialer.socket));
	} else if (introduce_client(link)) {
		relay(link, take_fd(&link->dialer.socket));
	} else {
		drop(link, ABOUT_A_TARGET, "cannot write to %s: %m", target_text(link->target));
	}
}

static void dial(struct link *link)
{
	unwatch(link);
	enum dial state = dialer_step(&link->dialer);

	if (state == DIAL_CONNECTED)
		reached_target(link);
	else if (state == DIAL_FAILED)
		drop(link, ABOUT_A_TARGET, "cannot connect to %s: %s", target_text(link->target),
		     strerror(link->dialer.cause));
	else if (link->dialer.socket >= 0)
		await(link, link->dialer.socket, EPOLLOUT);
}

static void dial_once_resolved(struct link *link)
{
	struct error error;
	enum target_state state = target_addresses(link->target, &link->addresses, &error);

	if (state == TARGET_PENDING)
		return;
	if (client_is_gone(link)) {
		cut(link);
	} else if (state == TARGET_UNKNOWN) {
		drop(link, ABOUT_A_TARGET, "%s", error.text);
	} else {
		move_to(link, CONNECTING);
		link->dialer = dialer_new(link->addresses, link->deadline);
		dial(link);
	}
}

static void run_in_turn(struct link *link)
{
	struct error error;

	if (link != TAILQ_FIRST(&stages[QUEUED].links) ||
	    commands_running() >= settings->max_commands)
		return;
	if (client_is_gone(link))
		cut(link);
	else if (command_start(settings->command, &link->tls, link->client, &link->ends, &error))
		release(link);
	else
		drop(link, ABOUT_US, "%s", error.text);
}

static void try_to_leave_queue(struct link *link)
{
	if (settings->command)
		run_in_turn(link);
	else
		dial_once_resolved(link);
}

static void enter_queue(struct link *link)
{
	move_to(link, QUEUED);
	link->deadline = deadline_in(settings_timeout(settings));
	try_to_leave_queue(link);
}

static void admit_verified_client(struct link *link)
{
	struct error error;
	struct facts facts;

	if (!check_names(&settings->names, &link->tls, &error)) {
		drop(link, ABOUT_A_CLIENT, "%s", error.text);
		return;
	}
	read_facts(&link->tls, &facts);
	link->target = route_choose(settings->routes, facts.server_name, facts.alpn);
	if (link->target || settings->command)
		enter_queue(link);
	else
		drop(link, ABOUT_A_CLIENT,
		     "no --route takes the SNI \"%s\" with the protocol \"%s\"", facts.server_name,
		     facts.alpn);
}

/* One that has left without a word was a probe, and is not worth a line. */
static void turn_stranger_away(struct link *link)
{
	enum input input = peek_at(link->client);

	if (input == INPUT_WAITING || input == INPUT_NOT_YET)
		drop(link, ABOUT_A_CLIENT, "%s", link->stranger);
	else
		cut(link);
}

static void finish_handshake(struct link *link)
{
	tlssep_status_t status = tlssep_handshake(&link->tls);

	if (status == TLSSEP_STATUS_AGAIN)
		return;
	unwatch(link);
	link->refused = status != TLSSEP_STATUS_OK;
	if (status == TLSSEP_STATUS_TRUNCATED && is_server() && never_spoke(link->client))
		release(link);
	else if (link->refused)
		drop(link, is_server() ? ABOUT_A_CLIENT : ABOUT_A_TARGET, "%s", tlssep_detail());
	else if (is_server())
		admit_verified_client(link);
	else
		relay(link, take_fd(&link->client));
}

/* A client that leaves without a word, as a load balancer's probe does, is no failure. */
static void await_hello(struct link *link)
{
	enum input input = peek_at(link->client);
	bool is_tcp = link->ends.to.any.sa_family != AF_UNIX; /* never_spoke() needs that */

	unwatch(link);
	if (input == INPUT_ENDED || input == INPUT_RESET)
		release(link);
	else if (input == INPUT_WAITING || (is_tcp && stages[HANDSHAKING].count < HEAD_STARTS))
		start_handshake(link, fcntl(link->client, F_DUPFD_CLOEXEC, 0));
	else
		await(link, link->client, EPOLLIN);
}

static void admit_plain_client(struct link *link)
{
	bool strangers_never_pass = settings->tls.identity || settings->users.count > 0;
	struct error error;

	if (!check_user(&settings->users, link->client, &link->ends, &error)) {
		link->stranger = strdup(error.text);
		if (!link->stranger) {
			drop(link, ABOUT_US, "out of memory");
			return;
		}
	}
	link->target = route_choose(settings->routes, "", "");
	if (link->stranger && strangers_never_pass)
		turn_stranger_away(link);
	else
		enter_queue(link);
}

void link_begin(int client, const struct address *from)
{
	struct link *link = malloc(sizeof *link);

	/* A plain client is reset by any close before the relay, our exit included. */
	if (!is_server())
		setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		           sizeof(struct linger));
	if (!link) {
		complain(ABOUT_US, "out of memory");
		close(client);
		return;
	}
	*link = (struct link){
		.deadline = deadline_in(settings_timeout(settings)),
		.watched = -1,
		.client = client,
		.ends = client_ends_of(client, from),
		.dialer.socket = -1,
	};
	if (link->ends.to.any.sa_family != AF_UNIX)
		socket_keep_alive(client);
	join_stage(link, SILENT);
	if (is_server())
		await_hello(link);
	else
		admit_plain_client(link);
}

void link_ready(struct link *link)
{
	if (link->stage == SILENT)
		await_hello(link);
	else if (link->stage == HANDSHAKING)
		finish_handshake(link);
	else
		dial(link);
}

static void for_each(enum stage stage, void (*visit)(struct link *link))
{
	struct link *next;

	for (struct link *link = TAILQ_FIRST(&stages[stage].links); link; link = next) {
		next = TAILQ_NEXT(link, in_stage);
		visit(link);
	}
}

void links_resume(void)
{
	for_each(QUEUED, try_to_leave_queue);
}

/* The worker limits a handshake too, but it may be stuck. */
static void check_time(struct link *link)
{
	bool late = now_ms() >= link->deadline;

	if (link->stage == CONNECTING) {
		if (now_ms() >= link->dialer.wake)
			dial(link);
	} else if (link->stage != QUEUED) {
		if (late)
			drop(link, ABOUT_A_CLIENT, "the handshake timed out");
	} else if (!late) {
		try_to_leave_queue(link);
	} else if (settings->command) {
		drop(link, ABOUT_A_TARGET, "timed out behind the limit of --max-commands");
	} else {
		drop(link, ABOUT_A_TARGET, "timed out resolving %s", target_text(link->target));
	}
}

void links_sweep(void)
{
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		for_each(stage, check_time);
}

/* The fullest stage gives way, so that a crowd of one kind pushes out no client of another. */
bool links_make_room(void)
{
	enum stage fullest = 0;

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		if (stages[stage].count > stages[fullest].count)
			fullest = stage;
	struct link *oldest = TAILQ_FIRST(&stages[fullest].links);

	if (!oldest || now_ms() - oldest->entered < (fullest == SILENT ? SILENT_YOUTH : YOUTH))
		return false;
	drop(oldest, ABOUT_US, "dropped to make room: too many clients are waiting");
	return true;
}
