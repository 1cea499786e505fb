/* The listener's loop, from start-up to a graceful stop. No client's byte passes through it. */
#include "cli/proxy/proxy.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/time.h>

#define DEFAULT_GRACE 10000
#define BUSY_TICK 20  /* between sweeps of the links */
#define IDLE_TICK 500 /* between looks at the decorator */
#define BATCH 64

/* Each link's descriptors, and ours: the standard ones, the loop's, a resolver's, each lane's. */
#define PER_LINK 3
#define RESERVED 24
#define PER_LANE 3

struct loop loop;

static struct address place;
static int listener = -1, signals = -1;
static size_t most_links;

static bool watch(int operation, int *fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = fd };

	return epoll_ctl(loop.epoll, operation, *fd, &event) == 0;
}

/* Has the decorator judge the options now, and not once for each client. */
static tlssep_status_t rehearse(tlssep_options_t options)
{
	char hello[16384];
	int consumed, produced;
	tlssep_desc_t desc;

	options.flags |= TLSSEP_NO_SOCKET;
	options.handshake_timeout = 0;
	tlssep_status_t status = tlssep_start(&loop.context, -1, &options, &desc);
	if (status != TLSSEP_STATUS_OK)
		return status;
	tlssep_feed(&desc, NULL, 0, &consumed, hello, sizeof hello, &produced);
	status = tlssep_handshake(&desc);
	tlssep_close(&desc);
	if (status == TLSSEP_STATUS_AGAIN && options.flags & TLSSEP_SERVER)
		return tlssep_check_identity(&loop.context, options.identity);
	return status == TLSSEP_STATUS_AGAIN ? TLSSEP_STATUS_OK : status;
}

/* Admits no more clients at once than can all be seen through. */
static bool claim_descriptors(void)
{
	rlim_t ours = RESERVED + PER_LANE * (loop.settings->context.lanes ?: 1);

	/* A client must never land on 0, 1 or 2. */
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return false;
	if (getrlimit(RLIMIT_NOFILE, &loop.descriptors) < 0)
		return false;
	rlim_t most = loop.descriptors.rlim_max;
	most_links =
		MIN((MAX(most, ours + PER_LINK) - ours) / PER_LINK, TLSSEP_MAX_CONNECTIONS / 2);
	return setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most }) == 0;
}

static sigset_t stop_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	return set;
}

static bool catch_signals(void)
{
	sigset_t caught = stop_signals();

	sigaddset(&caught, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	sigprocmask(SIG_BLOCK, &caught, NULL);
	signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
	return signals >= 0 && watch(EPOLL_CTL_ADD, &signals, EPOLLIN);
}

static enum exit_code start(const struct tunnel *settings)
{
	struct addresses places;

	if (!claim_descriptors())
		return fail(EXIT_OTHER, "cannot set up descriptors: %m");
	enum exit_code code = resolve(settings->listen, &places);
	if (code != EXIT_OK)
		return code;
	tlssep_status_t status =
		tlssep_init_with(&loop.context, &settings->context) ?: rehearse(settings->tls);
	if (status != TLSSEP_STATUS_OK)
		return fail_with(status);
	if (settings->target && (code = resolve(settings->target, &loop.targets)) != EXIT_OK)
		return code;

	place = places.item[0];
	loop.epoll = epoll_create1(EPOLL_CLOEXEC);
	if (loop.epoll < 0 || !catch_signals() || (listener = listen_on(&place)) < 0 ||
	    !watch(EPOLL_CTL_ADD, &listener, EPOLLIN))
		return fail(EXIT_OTHER, "cannot listen on %s: %m", settings->listen);
	return EXIT_OK;
}

/* False if clients are left that cannot be taken now. */
static bool accept_clients(void)
{
	if (loop.links >= most_links && !links_make_room())
		return false;
	for (int i = 0; i < BATCH && loop.links < most_links; i++) {
		struct address from = { .size = sizeof from.local };
		int client = accept4(listener, &from.any, &from.size, SOCK_CLOEXEC);

		if (client >= 0) {
			link_begin(client, &from);
		} else if (errno == EAGAIN) {
			break;
		} else if (errno != ECONNABORTED) {
			complain("cannot accept a client: %m");
			return false;
		}
	}
	return true;
}

static void stop_listening(void)
{
	if (listener >= 0 && place.any.sa_family == AF_UNIX)
		unlink(place.local.sun_path);
	watch(EPOLL_CTL_DEL, &listener, 0);
	close_fd(&listener);
}

static void give_up(int number)
{
	static const char line[] = "tlssep: stopping without waiting for the last connections\n";

	(void)number;
	(void)!write(STDERR_FILENO, line, sizeof line - 1);
	_exit(EXIT_OK);
}

/* The last wait is inside the library, so a handler has to end it. */
static void begin_stop(void)
{
	int grace = loop.settings->grace ?: DEFAULT_GRACE;
	struct itimerval limit = { .it_value = { grace / 1000, grace % 1000 * 1000 } };
	sigset_t again = stop_signals();

	stop_listening();
	signal(SIGALRM, give_up);
	signal(SIGTERM, give_up);
	signal(SIGINT, give_up);
	sigaddset(&again, SIGALRM);
	sigprocmask(SIG_UNBLOCK, &again, NULL);
	setitimer(ITIMER_REAL, &limit, NULL);
}

static void take_signals(void)
{
	struct signalfd_siginfo caught;

	while (read(signals, &caught, sizeof caught) > 0)
		if (caught.ssi_signo != SIGCHLD)
			begin_stop();
	commands_reap();
	/* Before a newcomer can take the place. The links that this frees have no events. */
	if (loop.settings->command)
		links_sweep();
}

/* Returns whether it has stopped taking clients for now. */
static bool handle_events(int timeout)
{
	struct epoll_event events[BATCH];
	bool called = false;
	int count = epoll_wait(loop.epoll, events, BATCH, timeout);

	for (int i = 0; i < count; i++) {
		if (events[i].data.ptr == &listener)
			called = true;
		else if (events[i].data.ptr == &signals)
			take_signals();
		else
			link_ready(events[i].data.ptr);
	}
	/* Comes last, as it may free a link that has an event above. */
	return called && listener >= 0 && !accept_clients() && watch(EPOLL_CTL_MOD, &listener, 0);
}

enum exit_code run_tunnel(const struct tunnel *settings)
{
	int64_t next_sweep = 0;
	bool paused = false;

	loop.settings = settings;
	enum exit_code code = start(settings);
	while (code == EXIT_OK && (listener >= 0 || loop.links || loop.commands)) {
		paused |= handle_events(loop.links || paused ? BUSY_TICK : IDLE_TICK);
		if (now_ms() < next_sweep)
			continue;
		next_sweep = now_ms() + BUSY_TICK;
		links_sweep();
		if (paused)
			watch(EPOLL_CTL_MOD, &listener, EPOLLIN);
		paused = false;
		if (tlssep_mode(&loop.context, NULL) != TLSSEP_STATUS_OK)
			code = fail_with(TLSSEP_STATUS_LOST);
	}
	stop_listening();
	if (code == EXIT_OK)
		tlssep_terminate(&loop.context);
	return code;
}
