#include "cli/proxy/tunnel.h"

#include "cli/proxy/command.h"
#include "cli/proxy/link.h"
#include "cli/proxy/listener.h"
#include "cli/proxy/log.h"
#include "cli/proxy/signals.h"
#include "cli/proxy/steps.h"

#include <sys/epoll.h>

/* In milliseconds. */
#define BUSY_TICK 20  /* between sweeps of the links */
#define IDLE_TICK 500 /* between looks at the decorator */

#define BATCH 64

/* The standard descriptors, the loop's, the context's and a look-up's; and each lane's. */
#define RESERVED_DESCRIPTORS 24
#define DESCRIPTORS_PER_LANE 4

static tlssep_context_t context;
static tlssep_set_t set;
static struct listeners listeners;
static int epoll = -1;
static size_t most_links;
static bool paused; /* clients are left that cannot be taken now */

/* The data of an event is one of these two, the set, or a link. */
static char a_client_calls, woken;

static bool watch(int operation, int fd, uint32_t events, void *data)
{
	struct epoll_event event = { .events = events, .data.ptr = data };

	return epoll_ctl(epoll, operation, fd, &event) == 0;
}

static bool watch_listeners(int operation, uint32_t events)
{
	for (size_t i = 0; i < listeners.count; i++)
		if (!watch(operation, listeners.item[i].socket, events, &a_client_calls))
			return false;
	return true;
}

/* A client must never land on 0, 1 or 2. */
static bool fill_standard_descriptors(struct error *error)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return fail_errno(error, "cannot open /dev/null");
	return true;
}

/* We admit no more clients at once than can all be seen through. */
static size_t room_for_links(const struct settings *settings)
{
	size_t lanes = settings->context.lanes ?: 1;
	size_t ours = RESERVED_DESCRIPTORS + DESCRIPTORS_PER_LANE * lanes + listeners.count;
	size_t limit = raise_descriptor_limit();

	if (limit < ours + DESCRIPTORS_PER_LINK)
		return 1;
	return MIN((limit - ours) / DESCRIPTORS_PER_LINK, (size_t)TLSSEP_MAX_CONNECTIONS / 2);
}

/* Has the decorator judge the options now, and not once for each client. */
static tlssep_status_t rehearse(tlssep_options_t options)
{
	char hello[16384];
	int consumed, produced;
	tlssep_desc_t desc;

	options.flags |= TLSSEP_NO_SOCKET;
	options.handshake_timeout = 0;
	options.idle_timeout = 0;
	options.set = &set;
	tlssep_status_t status = tlssep_start(&context, -1, &options, &desc);
	if (status != TLSSEP_STATUS_OK)
		return status;
	tlssep_feed(&desc, NULL, 0, &consumed, hello, sizeof hello, &produced);
	status = tlssep_handshake(&desc);
	tlssep_close(&desc);

	if (status != TLSSEP_STATUS_AGAIN)
		return status;
	if (options.flags & TLSSEP_SERVER)
		return tlssep_check_identity(&context, options.identity);
	return TLSSEP_STATUS_OK;
}

static bool start_decorator(const struct settings *settings, struct error *error)
{
	tlssep_context_options_t options = settings->context;
	AUTO_CLOSE int log = log_follow_decorator();

	if (log < 0)
		return fail_errno(error, "cannot follow the decorator's log");
	options.log_socket = &log;

	tlssep_status_t status = tlssep_init_with(&context, &options);
	if (status == TLSSEP_STATUS_OK)
		status = tlssep_set_open(&set);
	if (status == TLSSEP_STATUS_OK)
		status = rehearse(settings->tls);
	if (status != TLSSEP_STATUS_OK)
		return fail(error, status, "%s", tlssep_detail());
	return true;
}

static bool has_client_identity(const struct settings *settings)
{
	tlssep_options_t options = settings->tls;

	if (options.flags & TLSSEP_SERVER)
		return false;
	options.flags |= TLSSEP_NO_IDENTITY;
	return options.identity || rehearse(options) == TLSSEP_STATUS_DENIED;
}

/* Every client from another machine would be turned away, which is better said now. */
static bool check_reach(const struct settings *settings, struct error *error)
{
	if (settings->users.anyone || settings->users.count > 0)
		return true;
	for (size_t i = 0; i < listeners.count; i++) {
		const struct address *address = &listeners.item[i].address;

		if (!address_is_local(address) && has_client_identity(settings))
			return fail(
				error, TLSSEP_STATUS_INVALID,
				"other machines can reach %s: to lend them the client identity, "
				"give --allow-anyone",
				address_text(address).text);
	}
	return true;
}

static bool start(const struct settings *settings, struct error *error)
{
	if (!fill_standard_descriptors(error) ||
	    !listeners_find(settings->listen, &listeners, error))
		return false;
	most_links = room_for_links(settings);

	epoll = epoll_create1(EPOLL_CLOEXEC);
	int wake_ups = signals_catch();
	if (epoll < 0 || wake_ups < 0 || !watch(EPOLL_CTL_ADD, wake_ups, EPOLLIN, &woken))
		return fail_errno(error, "cannot wait for events");
	if (!start_decorator(settings, error) || !check_reach(settings, error))
		return false;
	if (!watch(EPOLL_CTL_ADD, set.fd, EPOLLIN, &set))
		return fail_errno(error, "cannot wait for handshakes");
	links_set_up(epoll);
	steps_set_up(settings, &context, &set);

	signals_allow_grace(settings->grace ?: DEFAULT_GRACE);
	if (!listeners_open(&listeners, error))
		return false;
	if (!watch_listeners(EPOLL_CTL_ADD, EPOLLIN))
		return fail_errno(error, "cannot wait for clients");
	targets_start();
	return true;
}

/* False if clients are left that cannot be taken now. */
static bool accept_clients(int listener)
{
	for (int i = 0; i < BATCH && links_count() < most_links; i++) {
		struct address from = { .size = sizeof from.local };
		int client = accept4(listener, &from.any, &from.size, SOCK_CLOEXEC);

		if (client >= 0) {
			steps_begin(client, &from);
		} else if (errno == EAGAIN) {
			break;
		} else if (errno != ECONNABORTED) {
			complain(ABOUT_US, "cannot accept a client: %m");
			return false;
		}
	}
	return true;
}

static void pause_listening(bool pause)
{
	if (pause != paused)
		watch_listeners(EPOLL_CTL_MOD, pause ? 0 : EPOLLIN);
	paused = pause;
}

static void answer_calls(void)
{
	/* The listeners take turns to go first, as there may be room for only one client. */
	static size_t turn;

	if (links_count() >= most_links && !links_make_room()) {
		pause_listening(true);
		return;
	}
	turn++;
	for (size_t i = 0; i < listeners.count; i++)
		if (!accept_clients(listeners.item[(turn + i) % listeners.count].socket))
			pause_listening(true);
}

static void stop_listening(void)
{
	watch_listeners(EPOLL_CTL_DEL, 0);
	listeners_close(&listeners);
}

static void handle_events(int timeout)
{
	struct epoll_event events[BATCH];
	bool called = false, was_woken = false, set_is_ready = false;
	int count = epoll_wait(epoll, events, BATCH, timeout);

	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &a_client_calls)
			called = true;
		else if (events[i].data.ptr == &woken)
			was_woken = true;
		else if (events[i].data.ptr == &set)
			set_is_ready = true;
		else
			steps_continue(events[i].data.ptr);
	}
	if (set_is_ready)
		steps_finish_handshakes();
	if (was_woken) {
		clear_wake_ups();
		commands_reap();
		targets_collect();
		steps_resume();
	}
	if (called)
		answer_calls();
	if (stop_was_asked())
		stop_listening();
}

static bool serve_until_stopped(struct error *error)
{
	int64_t next_sweep = 0;

	while (listeners.count > 0 || links_count() > 0 || commands_running() > 0) {
		handle_events(links_count() > 0 || paused ? BUSY_TICK : IDLE_TICK);
		if (now_ms() < next_sweep)
			continue;
		next_sweep = now_ms() + BUSY_TICK;
		steps_sweep();
		pause_listening(false);
		if (tlssep_mode(&context, NULL) != TLSSEP_STATUS_OK)
			return fail(error, TLSSEP_STATUS_LOST, "%s", tlssep_detail());
	}
	return true;
}

enum exit_code run_tunnel(const struct settings *settings)
{
	struct error error;

	if (!start(settings, &error) || !serve_until_stopped(&error)) {
		stop_listening();
		return refuse_with(&error);
	}
	/* If the grace runs out during this wait, we exit, and the worker cuts what is left. */
	tlssep_terminate(&context);
	return EXIT_OK;
}
