/*
 * From the socket to a read: lib/read.c and notify.c, and transfer.c and ring_transport.c in
 * decorator/worker/stream. Locals are cleared after their last use, which keeps the search small.
 */
#include "lane.pml"

byte waiting; /* in the socket */
bool closed;  /* the peer's end follows them */
byte tokens;  /* notificationfd is readable while it holds one */
byte owed;    /* the tokens that the library has yet to take, for dozes that have ended */
byte watched; /* in the tail's word: what a watching reader can take */

#define READ_RETURNS (filled > 0 || ended)

active proctype peer() {
	do
	:: atomic { waiting < SIZE -> waiting++; edge = true }
	:: atomic { closed = true; edge = true }; break
	:: break
	od
}

inline publish(size, end) {
	if
	:: atomic { /* ring_publish_watched() */
		!end && watched > 0 && (size <= watched || OMITTED("appetite")) ->
			filled = filled + size;
			watched = 0
	   }
	:: else ->
		atomic { ring_publish(size, end, wake); watched = 0 };
		atomic { tokens = tokens + wake; wake = false }
	fi
}

inline transfer_in() {
	count = SIZE - filled;
	if
	:: ended
	:: !ended && count == 0 -> ring_stall(wake); atomic { scheduled = !wake; wake = false }
	:: else ->
		atomic { count = (waiting < count -> waiting : count); waiting = waiting - count };
		if
		:: count > 0 ->
			publish(count, false);
			atomic { scheduled = (waiting > 0 || closed); count = 0 }
		:: count == 0 && closed && waiting == 0 -> publish(0, true)
		:: else
		fi
	fi
}

active proctype worker() {
	bool turn, wake;
	byte count;

	publish(0, false); /* ends the handshake */
	do
	:: await_events();
		lane_for_each_due(turn);
		if
		:: atomic { turn -> turn = false }; transfer_in()
		:: else
		fi
	od
}

/* It may give up on a token whenever that has not come, as the worker may have been stopped. */
inline notify_take_tokens() {
	do
	:: atomic { owed > 0 && tokens > 0 -> tokens--; owed-- }
	:: else -> break
	od
}

inline notify_settle() {
	ring_doze(flag);
	if
	:: atomic { flag -> flag = false; owed++ };
		notify_take_tokens();
		if
		:: OMITTED("owed") -> owed = 0
		:: else
		fi
	:: else
	fi
}

active proctype reader() {
	bool flag, emptied, woken_in_vain;
	byte appetite, used;

	!dozing -> notify_settle(); /* connection_establish() */
	do
	:: assert(tokens <= READ_RETURNS + owed); /* Only a late token is readable in vain. */
		if
		:: break
		:: appetite = 1
		:: appetite = SIZE
		fi;
		if /* watch_briefly(), in a blocking read */
		:: atomic { dozing && filled == 0 -> watched = appetite }; watched = 0
		:: skip
		fi;
		atomic { /* used is what the read takes. */
			emptied = (filled > 0 && filled <= appetite);
			used = (emptied -> filled : (filled > 0 -> appetite : 0));
			appetite = 0
		};
		if
		:: used > 0 ->
			atomic { woken_in_vain = false; filled = filled - used; used = 0 };
			ring_unstall(flag);
			if
			:: atomic { flag -> flag = false }; lane_ring()
			:: else
			fi;
			if
			:: atomic { emptied -> emptied = false }; notify_settle()
			:: else
			fi
		:: else -> /* await_data() */
			if
			:: OMITTED("late token")
			:: else -> notify_take_tokens()
			fi;
end_poll:		tokens > 0;
			atomic { /* A late token must not make a read spin. */
				assert(READ_RETURNS || !woken_in_vain);
				woken_in_vain = !READ_RETURNS
			}
		fi
	od
}

active proctype at_rest() {
	timeout;
	assert(tokens == READ_RETURNS + owed);
	assert(filled > HALF || (waiting == 0 && ended == closed))
}
