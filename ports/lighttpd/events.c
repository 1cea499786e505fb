/*
 * SPDX-License-Identifier: ISC
 *
 * The core expects level-triggered events from a descriptor for each connection. A set has one
 * descriptor for all, and reports changes. So each connection gets a node with no descriptor, we
 * remember what it is ready for, and we stand between the core and its poller to tell it.
 */
#include "port.h"

#include "fdevent_impl.h"

#include <stdlib.h>

#define NO_DESCRIPTOR (-1)
#define BATCH 256

static tlssep_set_t set;
static fdnode *set_node;
static fdevents core; /* a copy, for the poller's own functions */

/* The watches that are ready for something that the core asks for. */
static LIST_HEAD(, watch) due;

static void update(struct watch *watch, int ready, int wanted)
{
	bool is_due = (ready & wanted) != 0;

	if (is_due && !watch->is_due)
		LIST_INSERT_HEAD(&due, watch, link);
	if (!is_due && watch->is_due)
		LIST_REMOVE(watch, link);
	watch->is_due = is_due;
	watch->ready = ready;
}

void watch_not_ready(struct watch *watch, int event)
{
	update(watch, watch->ready & ~event, watch->node.events);
}

static int set_interest(fdevents *ev, fdnode *node, int wanted)
{
	struct watch *watch = (struct watch *)node;

	if (node->fd != NO_DESCRIPTOR)
		return core.event_set(ev, node, wanted);
	update(watch, watch->ready, wanted);
	return 0;
}

static void note_event(const tlssep_event_t *event)
{
	struct watch *watch = event->data;
	int ready = watch->ready;

	if (event->events & TLSSEP_READ)
		ready |= FDEVENT_IN;
	if (event->events & TLSSEP_WRITE)
		ready |= FDEVENT_OUT;
	update(watch, ready, watch->node.events);
}

static handler_t on_set_readable(void *unused, int revents)
{
	tlssep_event_t events[BATCH];
	int count = 0;

	while (tlssep_set_wait(&set, events, BATCH, 0, &count) == TLSSEP_STATUS_OK && count > 0)
		for (int i = 0; i < count; i++)
			note_event(&events[i]);
	return HANDLER_FINISHED;
}

/* A connection's handler only queues a job, so the list does not change under us. */
static int poll_all(fdevents *ev, int timeout)
{
	int count = core.poll(ev, LIST_EMPTY(&due) ? timeout : 0);

	for (struct watch *watch = LIST_FIRST(&due); watch; watch = LIST_NEXT(watch, link)) {
		watch->node.handler(watch->node.ctx, watch->ready & watch->node.events);
		count = 1;
	}
	return count;
}

tlssep_set_t *events_start(server *srv)
{
	if (set_node)
		return &set;
	if (tlssep_set_open(&set) != TLSSEP_STATUS_OK) {
		LOG(srv->errh, "%s", tlssep_detail());
		return NULL;
	}
	/* The core's table of nodes has max_fds entries. */
	if (set.fd >= srv->max_fds) {
		LOG(srv->errh, "out of descriptors; raise server.max-fds");
		tlssep_set_close(&set);
		return NULL;
	}
	core = *srv->ev;
	srv->ev->event_set = set_interest;
	srv->ev->poll = poll_all;
	set_node = fdevent_register(srv->ev, set.fd, on_set_readable, srv);
	fdevent_fdnode_event_set(srv->ev, set_node, FDEVENT_IN);
	return &set;
}

void events_stop(void)
{
	if (!set_node)
		return;
	server *srv = set_node->ctx;

	fdevent_fdnode_event_del(srv->ev, set_node);
	fdevent_unregister(srv->ev, set_node);
	srv->ev->event_set = core.event_set;
	srv->ev->poll = core.poll;
	set_node = NULL;
	tlssep_set_close(&set);
}

void watch_begin(struct watch *watch, const fdnode *like)
{
	watch->node = (fdnode){
		.handler = like->handler, .ctx = like->ctx, .fd = NO_DESCRIPTOR, .fde_ndx = -1
	};
}

void watch_end(struct watch *watch)
{
	update(watch, 0, 0);
}
