/* From the socket to a read: lib/read.c and notify.c, decorator/worker/stream/transfer.c. */
#include "lane.pml"

byte waiting; /* in the socket */
bool closed;  /* the peer's end follows them */
byte tokens;  /* notificationfd is readable while it holds one */
byte watched; /* in the tail's word: what a watching reader can take */

#define READ_RETURNS (filled > 0 || ended)

active proctype peer() {
	do
	:: atomic { waiting < SIZE -> waiting++; edge = true }
	:: atomic { closed = true; edge = true }; break
	:: break
	od
}

inline connection_publish(size, end) {
	if
	:: atomic { /* ring_publish_watched() */
		!end && watched > 0 && (size <= watched || OMITTED("appetite")) ->
			filled = filled + size;
			watched = 0
	   }
	:: else ->
		atomic { ring_publish(size, end, wake); watched = 0 };
		tokens = tokens + wake
	fi
}

inline transfer_in() {
	count = SIZE - filled;
	if
	:: ended
	:: !ended && count == 0 -> ring_stall(wake); scheduled = !wake
	:: else ->
		atomic { count = (waiting < count -> waiting : count); waiting = waiting - count };
		if
		:: count > 0 -> connection_publish(count, false); scheduled = (waiting > 0 || closed)
		:: count == 0 && closed && waiting == 0 -> connection_publish(0, true)
		:: else
		fi
	fi
}

active proctype worker() {
	bool turn, wake;
	byte count;

	connection_publish(0, false); /* ends the handshake */
	do
	:: await_events();
		serve_ready(turn);
		if
		:: turn -> transfer_in()
		:: else
		fi
	od
}

inline notify_settle() {
	ring_doze(flag);
	if
	:: flag ->
		if
		:: OMITTED("token") -> tokens = (tokens > 0 -> tokens - 1 : 0)
		:: else -> atomic { tokens > 0 -> tokens-- }
		fi
	:: else
	fi
}

active proctype reader() {
	bool flag;
	byte appetite, used;

	!dozing -> notify_settle(); /* connection_establish() */
	do
	:: assert(tokens <= READ_RETURNS); /* never readable in vain, even while the worker runs */
		if
		:: break
		:: appetite = 1
		:: appetite = SIZE
		fi;
		if /* watch_briefly(), in a blocking read */
		:: atomic { dozing && filled == 0 -> watched = appetite }; watched = 0
		:: skip
		fi;
		used = filled;
		if
		:: used > 0 ->
			filled = filled - (used < appetite -> used : appetite);
			ring_unstall(flag);
			if
			:: flag -> lane_ring()
			:: else
			fi;
			if
			:: used <= appetite -> notify_settle()
			:: else
			fi
		:: else -> end_poll: tokens > 0
		fi
	od
}

active proctype at_rest() {
	timeout;
	assert(tokens == READ_RETURNS);
	assert(filled > HALF || (waiting == 0 && ended == closed))
}
