/*
 * The worker's side of its lane: the shared memory, the table of connections, and which of them are
 * due for a turn. Connections are known here only by the index of their slot.
 */
#ifndef WORKER_STREAM_LANE_H
#define WORKER_STREAM_LANE_H

#include "decorator/process/process.h"

struct connection;

struct lane {
	struct board *board;
	int memory;
	uint32_t capacity;   /* in slots */
	uint32_t slots_used; /* No slot at or above this index has ever been used. */
	uint32_t connection_count;
	size_t descriptor_count; /* that connections hold */
	int64_t next_timer;      /* No connection has an earlier one. */
	bool leaving; /* The application has ended the lane, but may still read its rings. */
	struct connection *connections[TLSSEP_MAX_CONNECTIONS];
	struct slot *slots[TLSSEP_MAX_CONNECTIONS];
};
extern struct lane lane;

/* Ends the worker, because the application has broken the protocol. */
noreturn void die_lied_to(const char *how);

/* Maps a part of the lane's memory, or returns NULL. */
void *lane_map(size_t size, off_t offset);
struct slot *lane_map_slot(uint32_t index);

/* Lets the library use the slot again, once it has closed its own side. */
void lane_free_slot(uint32_t index);

/* These keep descriptor_count. The first takes *fd and returns it. */
int lane_keep_descriptor(int *fd);
void lane_close_descriptor(int *fd);

void lane_schedule(uint32_t index);

/* Whether a connection has been scheduled, or the application has rung for one. */
bool lane_has_work(void);

/* Calls serve() once for each of those. One that is scheduled meanwhile may wait for the next call.
 */
void lane_for_each_due(void (*serve)(uint32_t index));

/* Answers the request with that serial. body may be NULL. */
void lane_reply(uint32_t serial, const struct error *result, const struct message *body);

#endif
