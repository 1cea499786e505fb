/* The phases of a connection's socket, and the events that lead from one to the next. */
#ifndef WORKER_STREAM_PHASE_H
#define WORKER_STREAM_PHASE_H

enum phase {
	PHASE_HANDSHAKE = 1,
	PHASE_OPEN,      /* Data moves. Each direction may end on its own. */
	PHASE_FLUSHING,  /* We send what is left: accepted bytes, close_notify or an alert. */
	PHASE_LINGERING, /* The kernel has it all, and we discard input until the peer has it too.
	                  */
	PHASE_CLOSED,    /* The socket has been closed in good order. */
	PHASE_DROPPED,   /* The socket has been closed with work undone. */
	PHASE_COUNT
};

enum event {
	EVENT_ESTABLISHED, /* The handshake has succeeded. */
	EVENT_TLS_FAILED,  /* The handshake or a record has failed, or the stream was cut. */
	EVENT_RELEASED,    /* The application has closed the connection, or is gone. */
	EVENT_ALL_SENT,    /* Nothing is left to give to the socket. */
	EVENT_DELIVERED,   /* Closing the socket can no longer lose anything. */
	EVENT_GIVEN_UP,    /* A time limit has run out, or we need the room. */
	EVENT_COUNT
};

/* Returns 0 if the event cannot happen in that phase. */
enum phase phase_after(enum phase phase, enum event event);

#endif
