/* What the library's files share. Functions that return false have filled in last_error. */
#ifndef LIB_INTERNAL_H
#define LIB_INTERNAL_H

#pragma GCC visibility push(default)
#include "tlssep.h"
#pragma GCC visibility pop

#include "channel/message.h"
#include "channel/protocol.h"
#include "channel/requests.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>

#define HANDSHAKE_TIMEOUT 30000

/* How long a call that does not block may wait for a worker with hundreds of requests unread. */
#define QUEUE_PATIENCE 1000

/* How long it may wait for a signal that the worker is just about to give. */
#define TOKEN_PATIENCE 250

#define ALL_CALLS (TLSSEP_READ | TLSSEP_WRITE | TLSSEP_CLOSE)

/* A channel to one worker. It belongs to the process that made it. */
struct lane {
	uint64_t process;
	unsigned references; /* its context and each connection; under the process lock */
	int socket, memory, doorbell;
	_Atomic bool gone;         /* its socket has failed */
	_Atomic bool stuck;        /* The last request found no room in time. */
	pthread_mutex_t call_lock; /* held from a request to its reply */
	uint32_t serial;           /* of the last request with a reply; under call_lock */
	struct board *board;
	uint32_t capacity;
	uint64_t owned[SLOT_WORDS]; /* under the process lock */
	struct slot *slots[];
};

struct context {
	int socket;
	pid_t decorator; /* as in reap.h, or 0 if we did not start it */
	tlssep_mode_t mode;
	bool exempt;                                           /* from the guard of tlssep run */
	char program[PATH_MAX], profile[TLSSEP_MAX_NAME_SIZE]; /* as greeted; empty for none */
	unsigned long flags;                                   /* of its options */
	struct signing_link *signing; /* made on first use; under the process lock */
	unsigned lane_count, turn;
	struct lane *lanes[]; /* each made on first use; under the process lock */
};

enum side { SIDE_READ, SIDE_WRITE, SIDE_COUNT };

/* The reading and the writing thread share no field that either changes, but for the atomics. */
struct connection {
	struct lane *lane;
	uint32_t index;
	struct slot *slot;
	struct ring in, out;
	int notification; /* -1 in a set */
	struct set *set;  /* or NULL */
	struct part *part;
	void *set_data;
	int ciphertext;       /* with TLSSEP_NO_SOCKET, where the worker sends to */
	bool feed_unanswered; /* The worker still has the slot's fed. */
	uint32_t fed_ahead; /* input that it has taken, and that no call has yet counted as consumed
	                     */
	int64_t handshake_deadline;
	_Atomic int read_timeout, write_timeout, close_timeout;
	_Atomic bool established;
	_Atomic bool hung_up; /* the worker's end of the notification socket is closed */
	unsigned tokens_owed; /* The worker has yet to send these, and we have yet to take them. */
	_Atomic bool cancelled;
	_Atomic unsigned cancels_under_way;
	bool shut, explained, timed_out;
	tlssep_status_t failures[SIDE_COUNT]; /* the last of each side */
	struct error *details[SIDE_COUNT];
};

/* status.c */

extern _Thread_local struct error last_error;

/* Both record a failure and give its status. */
#define report(status, ...) (error_set(&last_error, status, __VA_ARGS__), status)
tlssep_status_t report_errno(const char *what);

/* Keeps the thread's last failure with the connection too, if status is one. Returns status. */
tlssep_status_t keep_detail(tlssep_desc_t *desc, enum side side, tlssep_status_t status);

/* process.c */

MUST_CHECK bool process_setup(void);

/* One lock for all contexts and lanes, which is free again in a forked child. */
void process_lock(void);
void process_unlock(void);

/* A number that this process shares with no ancestor. Needs the lock. */
uint64_t process_claim(void);
bool process_is(uint64_t process);

MUST_CHECK bool socket_pair(int type, int *ret_ours, int *ret_theirs);

/* Like poll(2) on one descriptor, but carries on after signals. Returns revents, 0 or -1. */
int poll_until(int fd, short events, int64_t deadline);

/* Takes a mutex, unless that needs more than a second past the deadline. */
MUST_CHECK bool lock_until(pthread_mutex_t *mutex, int64_t deadline);

/* launch.c */

/* Starts or finds a decorator and greets it. */
MUST_CHECK bool launch(tlssep_context_options_t options, struct context *context);

/* Closes the context socket, and leaves no zombie of the decorator behind it. */
void leave_decorator(struct context *context);

/* context.c */

/* A newer header may have put a stricter option in a reserved field, which we must not drop. */
MUST_CHECK bool check_reserved(void *const *reserved, size_t count);

struct context *context_of(tlssep_context_t *context);

/* A reference to a living lane of this process, or NULL. */
struct lane *context_lane(struct context *context, int64_t deadline);

/* The same for a lane that is in use. NULL if it is not one of this context's. */
struct lane *context_same_lane(struct context *context, struct lane *lane);

/* lane.c */

struct lane *lane_new(int context_socket, int64_t deadline);
void lane_retain(struct lane *lane);
void lane_release(struct lane *lane);
bool lane_has_refused(const struct lane *lane, uint32_t index);
tlssep_status_t lane_report_death(struct lane *lane);
MUST_CHECK bool lane_take_slot(struct lane *lane, uint32_t *ret_index);
void lane_return_slot(struct lane *lane, uint32_t index);
void lane_ring(struct lane *lane, uint32_t index);

static inline bool lane_dead(const struct lane *lane)
{
	return lane->gone || (lane->board->life & FUTEX_OWNER_DIED);
}

/* request.c */

/* A request that is being written. */
struct outgoing {
	struct request_header header;
	struct message body;
	bool sent;
	uint8_t buffer[REQUEST_MAX];
};

/* Returns the encoder for its body. */
struct codec request_begin(struct outgoing *request, enum request kind, uint32_t slot);

/* Waits for room until the deadline. A call that does not block passes 0. */
MUST_CHECK bool lane_send(struct lane *lane, struct outgoing *request, const int *fds,
                          size_t fd_count, int64_t deadline);

/* Sends, and waits for a successful reply. That comes with its buffer, and leaves at its body. */
MUST_CHECK bool lane_call(struct lane *lane, struct outgoing *request, struct message *reply,
                          int64_t deadline);

/* connection.c */

/* The connection behind a descriptor, or NULL if it is closed or another process's. */
struct connection *connection_of(tlssep_desc_t *desc);

/* Collects the handshake's result, waiting for it as a call with this timeout may. */
tlssep_status_t connection_collect(struct connection *connection, int timeout, int64_t *deadline);

/* Does that unless it has been done. Every read and write begins here, so this is inline. */
static inline tlssep_status_t connection_establish(struct connection *connection, int timeout,
                                                   int64_t *deadline)
{
	if (connection->established)
		return TLSSEP_STATUS_OK;
	return connection_collect(connection, timeout, deadline);
}

/* Connects or accepts, and closes the descriptor again on failure. */
tlssep_status_t connection_make(tlssep_context_t *context, int fd, const tlssep_options_t *options,
                                char *name, tlssep_desc_t *desc);

void connection_free(struct connection *connection);

/* close.c */

/* Asks the worker for ENDING_SHUT_DOWN, ENDING_CLOSE or both. */
void connection_ask_to_end(struct connection *connection, uint32_t ending);

/* Closes a descriptor that a call has failed on, with no clean end, and gives that failure. */
tlssep_status_t connection_discard(tlssep_desc_t *desc);

/* set.c */

/* Adds a connection that has its slot, and gives the number by which the worker knows the set. */
MUST_CHECK bool set_join(const tlssep_set_t *set, struct connection *connection,
                         uint32_t *ret_number);
void set_leave(struct connection *connection);

/* notify.c */

/*
 * Waits for events on the notification socket. *deadline begins as 0 and is set from timeout on
 * the first wait, so that a call that never waits never reads the clock.
 */
tlssep_status_t notify_wait(struct connection *connection, short events, int timeout,
                            int64_t *deadline, const char *what);

/* Makes the socket unreadable if there is nothing to read. */
void notify_settle(struct connection *connection);

/* Takes the tokens that are owed, waiting until the deadline or, given 0, for a moment. */
void notify_take_tokens(struct connection *connection, int64_t deadline);

/* Makes the socket unwritable until the worker ends this stall. */
MUST_CHECK bool notify_stall(struct connection *connection, enum stall stall);

/* Whether the worker has left the connection, and why. */
bool connection_abandoned(const struct connection *connection);
tlssep_status_t report_abandoned(struct connection *connection);

/* Reports an end that the worker wrote into the slot. */
tlssep_status_t report_end(const struct error *untrusted);

#endif
