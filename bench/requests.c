/* The workload of count requests and answers, with one under way on each connection. */
#include "peers.h"
#include "workloads.h"

#include <err.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/select.h>
#include <unistd.h>

enum wait { BLOCK, LIBRARY, SELECT, EPOLL, SET };

struct loop {
	struct peer *peers;
	enum wait wait;
	int epoll;
	size_t to_send, to_receive;
};

static enum wait chosen_wait(void)
{
	static const char *const waits[] = { "block", "library", "select", "epoll", "set" };

	/* For a contestant that has no sets, epoll is the best way. */
	if (is(settings.wait, "set") && !extras.await_set)
		return EPOLL;
	for (enum wait wait = BLOCK; wait <= SET; wait++)
		if (is(settings.wait, waits[wait]))
			return wait;
	errx(2, "%s is no way to wait", settings.wait);
}

static struct loop open_loop(void)
{
	struct loop loop = { .peers = open_peers(),
		             .wait = chosen_wait(),
		             .epoll = epoll_create1(EPOLL_CLOEXEC),
		             .to_send = settings.count,
		             .to_receive = settings.count };

	if (loop.wait < SELECT && settings.connections > 1)
		errx(2, "several connections need select, epoll or set");
	for (size_t i = 0; loop.wait != BLOCK && i < settings.connections; i++) {
		struct peer *peer = &loop.peers[i];
		struct epoll_event event = { .events = EPOLLIN, .data.ptr = peer };

		peer->fd = conn_nonblock(peer->conn);
		if (loop.wait == SELECT && peer->fd >= FD_SETSIZE)
			errx(2, "too many connections for select");
		if (loop.wait == EPOLL &&
		    epoll_ctl(loop.epoll, EPOLL_CTL_ADD, peer->fd, &event) < 0)
			err(1, "epoll_ctl");
	}
	return loop;
}

static int await_set(struct peer *peers, struct epoll_event *ret)
{
	size_t numbers[MAX_EVENTS];
	int count = extras.await_set(numbers, MAX_EVENTS);

	for (int i = 0; i < count; i++)
		ret[i].data.ptr = &peers[numbers[i]];
	return count;
}

static int select_peers(struct peer *peers, struct epoll_event *ret)
{
	fd_set set;
	int highest = 0, count = 0;

	FD_ZERO(&set);
	for (size_t i = 0; i < settings.connections; i++) {
		FD_SET(peers[i].fd, &set);
		highest = MAX(highest, peers[i].fd);
	}
	if (select(highest + 1, &set, NULL, NULL, NULL) < 0)
		return -1;
	for (size_t i = 0; i < settings.connections && count < MAX_EVENTS; i++)
		if (FD_ISSET(peers[i].fd, &set))
			ret[count++].data.ptr = &peers[i];
	return count;
}

static int await_peers(const struct loop *loop, struct epoll_event *ret)
{
	if (loop->wait == SET)
		return await_set(loop->peers, ret);
	if (loop->wait == EPOLL)
		return epoll_wait(loop->epoll, ret, MAX_EVENTS, -1);
	if (loop->wait == SELECT)
		return select_peers(loop->peers, ret);
	if (loop->wait == LIBRARY)
		conn_wait(loop->peers->conn);
	ret->data.ptr = loop->peers;
	return 1;
}

static void compute(void)
{
	double end = now() + (double)settings.work / 1e6;

	while (now() < end)
		continue;
}

/*
 * Reads once, and answers a whole message with one of ours, while any are left to send. False if
 * there was nothing to read.
 */
static bool answer(struct loop *loop, struct peer *peer)
{
	ssize_t got = take(peer);

	if (got == 0)
		errx(1, "a connection ended early");
	if (got < 0)
		return false;
	if (peer->received % settings.size != 0)
		return true;
	loop->to_receive--;
	if (settings.server && settings.work)
		compute();
	if (loop->to_send > 0) {
		put_message(peer, settings.size);
		loop->to_send--;
	}
	return true;
}

/* A set reports a connection again only after a read that found nothing. */
static void answer_all(struct loop *loop, struct peer *peer)
{
	while (loop->to_receive > 0 && answer(loop, peer))
		continue;
}

static void run_loop(struct loop *loop)
{
	struct epoll_event events[MAX_EVENTS];

	for (size_t i = 0; loop->wait == SET && i < settings.connections; i++)
		answer_all(loop, &loop->peers[i]);
	while (loop->to_receive > 0) {
		int count = await_peers(loop, events);

		if (count < 0)
			err(1, "%s", settings.wait);
		for (int i = 0; i < count; i++) {
			if (loop->wait == SET)
				answer_all(loop, events[i].data.ptr);
			else
				answer(loop, events[i].data.ptr);
		}
	}
}

void requests_server(void)
{
	struct loop loop = open_loop();

	run_loop(&loop);
	if (loop.wait == SET)
		conn_wait(loop.peers->conn);
	take_end(loop.peers); /* Closing is no part of the time, so the client goes first. */
	close_peers(loop.peers);
	close(loop.epoll);
}

void requests_client(void)
{
	struct loop loop = open_loop();
	size_t first = MIN(settings.connections, settings.count);

	timing_begin();
	for (size_t i = 0; i < first; i++)
		put_message(&loop.peers[i], settings.size);
	loop.to_send -= first;
	run_loop(&loop);
	timing_end();
	close_peers(loop.peers);
	close(loop.epoll);
}
