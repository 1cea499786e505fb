/*
 * Nothing here waits. A link goes through these stages, at once where it can:
 *
 *   serve      SILENT, HANDSHAKING with the client, QUEUED, CONNECTING to the backend, relay
 *   a command  SILENT, HANDSHAKING with the client, QUEUED, detach and run
 *   connect    QUEUED, CONNECTING to the server, HANDSHAKING with it, relay
 */
#include "cli/proxy/steps.h"

#include "channel/socket.h"
#include "cli/proxy/command.h"
#include "cli/proxy/probe.h"

#include <string.h>
#include <sys/epoll.h>

/*
 * While fewer handshakes than this are under way, the next does not wait for the client's hello.
 * The worker then prepares it while the hello is on its way.
 */
#define HEAD_STARTS 8

static const struct settings *settings;
static tlssep_context_t *context;
static tlssep_set_t *set;

void steps_set_up(const struct settings *our_settings, tlssep_context_t *our_context,
                  tlssep_set_t *our_set)
{
	set = our_set;
	settings = our_settings;
	context = our_context;
}

static bool is_server(void)
{
	return settings->tls.flags & TLSSEP_SERVER;
}

/* Whether the client has broken off with nothing sent. A clean end may be only a half-close. */
static bool client_is_gone(struct link *link)
{
	if (!is_server())
		return peek_at(link->client) == INPUT_RESET;
	return tlssep_peek(&link->tls, NULL, 1, &(int){ 0 }) == TLSSEP_STATUS_TRUNCATED;
}

/* From here on, a function that is given a link may free it, and is then its caller's last step. */

static void start_handshake(struct link *link, int socket)
{
	tlssep_options_t options = settings->tls;

	options.flags |= TLSSEP_TIED;
	options.set = set;
	options.set_data = link;
	/* The policy can change at any time, so the decorator says if an identity is at stake. */
	if (link->stranger)
		options.flags |= TLSSEP_NO_IDENTITY;
	link_move(link, HANDSHAKING);
	if (socket < 0)
		link_drop(link, ABOUT_US, "cannot begin a handshake: %m");
	else if (tlssep_start(context, socket, &options, &link->tls) != TLSSEP_STATUS_OK)
		link_drop(link, ABOUT_US, "%s", tlssep_detail());
}

static void relay(struct link *link, int plain)
{
	if (tlssep_relay(&link->tls, plain) == TLSSEP_STATUS_OK)
		link_release(link);
	else
		link_drop(link, ABOUT_A_CLIENT, "%s", tlssep_detail());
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
		link_drop(link, ABOUT_A_TARGET, "cannot write to %s: %m",
		          target_text(link->target));
	}
}

static void dial(struct link *link)
{
	link_unwatch(link);
	enum dial state = dialer_step(&link->dialer);

	if (state == DIAL_CONNECTED)
		reached_target(link);
	else if (state == DIAL_FAILED)
		link_drop(link, ABOUT_A_TARGET, "cannot connect to %s: %s",
		          target_text(link->target), strerror(link->dialer.cause));
	else if (link->dialer.socket >= 0)
		link_await(link, link->dialer.socket, EPOLLOUT);
}

static void dial_once_resolved(struct link *link)
{
	struct error error;
	enum target_state state = target_addresses(link->target, &link->addresses, &error);

	if (state == TARGET_PENDING)
		return;
	if (client_is_gone(link)) {
		link_cut(link);
	} else if (state == TARGET_UNKNOWN) {
		link_drop(link, ABOUT_A_TARGET, "%s", error.text);
	} else {
		link_move(link, CONNECTING);
		link->dialer = dialer_new(link->addresses, link->deadline);
		dial(link);
	}
}

static void run_in_turn(struct link *link)
{
	struct error error;

	if (link != links_oldest(QUEUED) || commands_running() >= settings->max_commands)
		return;
	if (client_is_gone(link))
		link_cut(link);
	else if (command_start(settings->command, &link->tls, link->client, &link->ends, &error))
		link_release(link);
	else
		link_drop(link, ABOUT_US, "%s", error.text);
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
	link_move(link, QUEUED);
	link->deadline = deadline_in(settings_timeout(settings));
	try_to_leave_queue(link);
}

static void admit_verified_client(struct link *link)
{
	struct error error;
	struct facts facts;

	if (!check_names(&settings->names, &link->tls, &error)) {
		link_drop(link, ABOUT_A_CLIENT, "%s", error.text);
		return;
	}
	read_facts(&link->tls, &facts);
	link->target = route_choose(settings->routes, facts.server_name, facts.alpn);
	if (link->target || settings->command)
		enter_queue(link);
	else
		link_drop(link, ABOUT_A_CLIENT,
		          "no --route takes the SNI \"%s\" with the protocol \"%s\"",
		          facts.server_name, facts.alpn);
}

/* One that has left without a word was a probe, and is not worth a line. */
static void turn_stranger_away(struct link *link)
{
	enum input input = peek_at(link->client);

	if (input == INPUT_WAITING || input == INPUT_NOT_YET)
		link_drop(link, ABOUT_A_CLIENT, "%s", link->stranger);
	else
		link_cut(link);
}

static void finish_handshake(struct link *link)
{
	tlssep_status_t status = tlssep_handshake(&link->tls);

	if (status == TLSSEP_STATUS_AGAIN)
		return;
	/* The alert that ends a failed handshake may still be on its way. */
	if (status != TLSSEP_STATUS_OK)
		link->owed_cut = false;
	if (status == TLSSEP_STATUS_TRUNCATED && is_server() && never_spoke(link->client))
		link_release(link);
	else if (status == TLSSEP_STATUS_DENIED && link->stranger)
		turn_stranger_away(link);
	else if (status != TLSSEP_STATUS_OK)
		link_drop(link, is_server() ? ABOUT_A_CLIENT : ABOUT_A_TARGET, "%s",
		          tlssep_detail());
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

	link_unwatch(link);
	if (input == INPUT_ENDED || input == INPUT_RESET)
		link_release(link);
	else if (input == INPUT_WAITING || (is_tcp && links_in(HANDSHAKING) < HEAD_STARTS))
		start_handshake(link, fcntl(link->client, F_DUPFD_CLOEXEC, 0));
	else
		link_await(link, link->client, EPOLLIN);
}

static void admit_plain_client(struct link *link)
{
	bool strangers_never_pass = settings->tls.identity || settings->users.count > 0;
	struct error error;

	if (!check_user(&settings->users, link->client, &link->ends, &error)) {
		link->stranger = strdup(error.text);
		if (!link->stranger) {
			link_drop(link, ABOUT_US, "out of memory");
			return;
		}
	}
	link->target = route_choose(settings->routes, "", "");
	if (link->stranger && strangers_never_pass)
		turn_stranger_away(link);
	else
		enter_queue(link);
}

void steps_begin(int client, const struct address *from)
{
	/* A plain client is reset by any close before the relay, our exit included. */
	if (!is_server())
		setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		           sizeof(struct linger));
	struct link *link = link_new(client, from);
	if (!link) {
		complain(ABOUT_US, "out of memory");
		return;
	}
	link->deadline = deadline_in(settings_timeout(settings));
	link->owed_cut = is_server();
	if (link->ends.to.any.sa_family != AF_UNIX)
		socket_keep_alive(client);
	if (is_server())
		await_hello(link);
	else
		admit_plain_client(link);
}

void steps_continue(struct link *link)
{
	if (link->stage == SILENT)
		await_hello(link);
	else
		dial(link);
}

/* The set also tells of data for links that are past their handshake. That is the relay's. */
void steps_finish_handshakes(void)
{
	tlssep_event_t event;
	int count;

	while (tlssep_set_wait(set, &event, 1, 0, &count) == TLSSEP_STATUS_OK && count > 0) {
		struct link *link = event.data;

		if (link->stage == HANDSHAKING)
			finish_handshake(link);
	}
}

void steps_resume(void)
{
	links_visit(QUEUED, try_to_leave_queue);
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
			link_drop(link, ABOUT_A_CLIENT, "the handshake timed out");
	} else if (!late) {
		try_to_leave_queue(link);
	} else if (settings->command) {
		link_drop(link, ABOUT_A_TARGET, "timed out behind the limit of --max-commands");
	} else {
		link_drop(link, ABOUT_A_TARGET, "timed out resolving %s",
		          target_text(link->target));
	}
}

void steps_sweep(void)
{
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		links_visit(stage, check_time);
}
