/*
 * The state of one connection, and the only functions that change it.
 *
 * A connection has a socket, which goes through the phases of phase.h, and two directions, each of
 * which ends once with a result for the application. Plaintext passes through the slot's two rings.
 * A transport stands on the application's side of those rings.
 *
 * The connection is freed when its socket is closed and its transport has released it. Only its own
 * turn frees it (turn.h), so the functions here leave it valid.
 */
#ifndef WORKER_STREAM_CONNECTION_H
#define WORKER_STREAM_CONNECTION_H

#include "decorator/worker/stream/lane.h"
#include "decorator/worker/stream/phase.h"
#include "decorator/worker/stream/wire.h"
#include "decorator/worker/tls/tls.h"

/* The direction from the peer. Once it is over, slot->read_end has the result. */
enum reading {
	READING_OPEN,
	READING_ENDED, /* with close_notify */
	READING_CUT,
};

/* The direction to the peer. */
enum writing {
	WRITING_OPEN,
	WRITING_SHUTTING, /* close_notify is to follow the bytes that have been accepted. */
	WRITING_SHUT,     /* It has been written. */
	WRITING_OVER,     /* slot->write_end has the result. */
};

enum timer {
	TIMER_HANDSHAKE,  /* the program's limit on the handshake */
	TIMER_TASK,       /* the deadline of what the handshake is waiting for */
	TIMER_CLOSE,      /* the program's limit on sending what is left */
	TIMER_LINGER,     /* how long we wait for the peer to close too */
	TIMER_STALL,      /* the next look at whether the peer takes what is left */
	TIMER_TRIM,       /* the next look at whether the rings are idle */
	TIMER_FEED_REPLY, /* feed: how long its reply waits for the keeper or the resolver */
	TIMER_RELAY_END,  /* relay: the next look at a relay that one side has closed */
	TIMER_RELAY_IDLE, /* relay: the next look at whether any byte has moved */
	TIMER_COUNT
};

/*
 * The application's side of a connection. There are three: the application's own calls on the rings
 * (ring_transport.h), those with tlssep_feed() for a socket (feed_transport.h), and a plain socket
 * (relay_transport.h). Each has a struct that begins with this one.
 */
struct transport {
	const struct transport_calls *calls;
};

struct transport_calls {
	/* Begins each turn: takes what the application has for the peer, and its wish to end. */
	void (*collect)(struct connection *connection);

	/* Passes on what has reached the incoming ring, and the end of either direction. */
	void (*deliver)(struct connection *connection);

	/* Ends each turn. It is told whether work is left, and returns that or its own. */
	bool (*end_turn)(struct connection *connection, bool work_left);

	/* One of the transport's own timers has run out. NULL if it has none. */
	void (*expire)(struct connection *connection, enum timer timer);

	/* The application has exited, or terminated its context. */
	void (*application_gone)(struct connection *connection);

	void (*destroy)(struct connection *connection);
};

/* A file that is being sent, after all that is in the outgoing ring. */
struct outgoing_file {
	int fd; /* or -1 */
	uint64_t offset, left;
};

/* When a count of bytes last changed. */
struct progress {
	uint64_t count;
	int64_t since; /* 0 if nobody is watching it */
};

/* What has lately moved through the rings; see traffic.h. */
struct flow {
	uint64_t position; /* the ring's, at the end of the last turn */
	uint64_t drained;  /* how much had been taken from us when it last became small */
	bool granted;      /* The ring may use all of its memory. */
};

struct traffic {
	struct flow in, out;
	bool sent_last; /* Data last moved towards the peer. */
	uint64_t moved; /* bytes, since TIMER_TRIM was last set */
};

struct connection {
	uint32_t index; /* of its slot */
	enum phase phase;
	enum reading reading;
	enum writing writing;
	bool established; /* The handshake succeeded, whatever has happened since. */
	bool released;    /* The application's side has closed it, or is gone. */

	struct transport *transport;
	struct slot *slot;
	struct ring in, out;
	struct outgoing_file file;
	struct traffic traffic;
	struct wire wire;
	struct tls tls;

	int64_t began;
	int64_t timers[TIMER_COUNT]; /* each a now_ms(), or NEVER */
	int64_t next_timer;          /* None of them is earlier. */
	struct progress stall;       /* of the bytes that are left once one side has closed */
	uint64_t plain_progress; /* relay: wire_progress() of the plain side, at the last look */
	uint64_t discarded;      /* input that came when nobody would read it */
};

extern const struct error no_error;

/* Takes the socket. Returns NULL for lack of memory. The caller then gives it a transport. */
struct connection *connection_new(uint32_t index, int *socket);
void connection_free(struct connection *connection);

static inline bool connection_has_socket(const struct connection *connection)
{
	return connection->phase != PHASE_CLOSED && connection->phase != PHASE_DROPPED;
}

/* deadline may be NEVER, which stops the timer. */
void connection_set_timer(struct connection *connection, enum timer timer, int64_t deadline);

/* A direction keeps its first result. */
void connection_end_reading(struct connection *connection, const struct error *result);
void connection_end_writing(struct connection *connection, const struct error *result);

/* Has close_notify follow what is in the outgoing ring. */
void connection_shut_down(struct connection *connection);

/* One function for each event of phase.h. */
void connection_establish(struct connection *connection);
void connection_fail(struct connection *connection, const struct error *error);
void connection_release(struct connection *connection, int64_t close_deadline);
void connection_note_all_sent(struct connection *connection);
void connection_note_delivered(struct connection *connection);
void connection_give_up(struct connection *connection, const struct error *error);

/* Gives up, and logs that this has cut a connection. */
void connection_cut(struct connection *connection, const struct error *error);

/* Notes the count as it is now, and returns for how many milliseconds it has been so. */
int64_t progress_note(struct progress *progress, uint64_t count);

/*
 * Call this about once in STALL_LOOK_MS while a side has closed and its last bytes are waiting. It
 * cuts the connection once neither side has taken a byte for the policy's stall_timeout.
 */
#define STALL_LOOK_MS 1000
void connection_check_stall(struct connection *connection);

#endif
