#include "cli/proxy/link.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/epoll.h>

/* For how many milliseconds a link is safe from being dropped to make room. */
#define SILENT_YOUTH 250
#define YOUTH 1000

/* The links of each stage, the oldest first. */
static struct {
	TAILQ_HEAD(, link) links;
	size_t count;
} stages[STAGE_COUNT];

static int epoll;

void links_set_up(int our_epoll)
{
	epoll = our_epoll;
	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		TAILQ_INIT(&stages[stage].links);
}

size_t links_in(enum stage stage)
{
	return stages[stage].count;
}

size_t links_count(void)
{
	size_t count = 0;

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		count += stages[stage].count;
	return count;
}

struct link *links_oldest(enum stage stage)
{
	return TAILQ_FIRST(&stages[stage].links);
}

void link_unwatch(struct link *link)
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
	link_unwatch(link);
	TAILQ_REMOVE(&stages[link->stage].links, link, in_stage);
	stages[link->stage].count--;
}

struct link *link_new(int client, const struct address *from)
{
	struct link *link = malloc(sizeof *link);

	if (!link) {
		close(client);
		return NULL;
	}
	*link = (struct link){
		.watched = -1,
		.client = client,
		.ends = client_ends_of(client, from),
		.dialer.socket = -1,
	};
	join_stage(link, SILENT);
	return link;
}

void link_move(struct link *link, enum stage stage)
{
	leave_stage(link);
	join_stage(link, stage);
}

void link_release(struct link *link)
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
void link_cut(struct link *link)
{
	if (link->owed_cut)
		shutdown(link->client, SHUT_RDWR);
	link_release(link);
}

void link_drop(struct link *link, enum topic topic, const char *format, ...)
{
	struct address_text from = address_text(&link->ends.from);
	char cause[768];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof cause, format, arguments);
	va_end(arguments);
	complain(topic, "%s: %s", from.text[0] ? from.text : "local client", cause);
	link_cut(link);
}

void link_await(struct link *link, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = link };

	if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0)
		link->watched = fd;
	else
		link_drop(link, ABOUT_US, "cannot wait for it: %m");
}

void links_visit(enum stage stage, void (*visit)(struct link *link))
{
	struct link *next;

	for (struct link *link = TAILQ_FIRST(&stages[stage].links); link; link = next) {
		next = TAILQ_NEXT(link, in_stage);
		visit(link);
	}
}

/* The fullest stage gives way, so that a crowd of one kind pushes out no client of another. */
bool links_make_room(void)
{
	enum stage fullest = 0;

	for (enum stage stage = 0; stage < STAGE_COUNT; stage++)
		if (stages[stage].count > stages[fullest].count)
			fullest = stage;
	struct link *oldest = links_oldest(fullest);

	if (!oldest || now_ms() - oldest->entered < (fullest == SILENT ? SILENT_YOUTH : YOUTH))
		return false;
	link_drop(oldest, ABOUT_US, "dropped to make room: too many clients are waiting");
	return true;
}
