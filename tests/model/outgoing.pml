/*
 * From a write to the socket: lib/write.c and notify.c, and transfer.c and ring_transport.c in
 * decorator/worker/stream.
 */
#include "lane.pml"

byte plugs;       /* notificationfd is writable while it holds none */
bool flushed;     /* slot->flushed has reached the tail */
bool write_ended;
bool requested;   /* REQUEST_FILE is on the lane's socket */
bool file;        /* the worker has a file to send */
bool backlog;     /* it has ciphertext that the socket did not take */
bool blocked;     /* the socket is full */

active proctype peer() {
end:	do
	:: atomic { blocked -> blocked = false; edge = true }
	:: blocked -> break
	od
}

inline unstall() {
	if
	:: write_ended -> atomic { flag = (stall != STALL_NONE); stall = STALL_NONE }
	:: else ->
		flushed = (backlog || file -> flushed : filled == 0);
		ring_unstall(flag);
		if
		:: !flag && !backlog && !file && stall == STALL_FLUSH ->
			if
			:: OMITTED("flush") || filled == 0 -> compare_exchange(stall, STALL_FLUSH, STALL_NONE, flag)
			:: else
			fi
		:: else
		fi
	fi;
	atomic { assert(plugs >= flag); plugs = plugs - flag }
}

inline transfer_out() {
	backlog = backlog && blocked;
	if
	:: !backlog && (filled > 0 || file) ->
		if /* one batch */
		:: filled > 0 -> filled--
		:: filled > 1 -> filled = filled - 2
		:: filled == 0 -> file = false
		fi;
		if
		:: skip
		:: atomic { backlog = true; blocked = true }
		:: file = false; write_ended = true /* the send failed */
		fi
	:: else
	fi;
	if
	:: backlog || write_ended
	:: else ->
		if
		:: file || filled > 0 -> scheduled = true
		:: else ->
			ring_doze(flag);
			if
			:: OMITTED("written")
			:: else -> scheduled = !flag && filled > 0
			fi
		fi
	fi
}

active proctype worker() {
	bool flag;

	do
	:: await_events();
		if /* serve_file() */
		:: atomic { requested -> requested = false; scheduled = true };
			compare_exchange(stall, STALL_FILE, STALL_FLUSH, flag);
			file = !write_ended
		:: else
		fi;
		lane_for_each_due(flag);
		if
		:: flag ->
			if
			:: write_ended
			:: else -> transfer_out()
			fi;
			unstall()
		:: else
		fi
	od
}

inline notify_stall(kind) {
	atomic { plugs++; assert(plugs <= 2) }; /* The socket has room for no more. */
	if
	:: kind != STALL_ROOM -> stall = kind
	:: else ->
		ring_stall(flag);
		if
		:: !flag || (write_ended && !OMITTED("failure")) -> lane_ring()
		:: else
		fi
	fi
}

inline put() {
	room = SIZE - filled;
	assert(room > 0);
	if
	:: size = 1
	:: size = room
	fi;
	atomic { ring_publish(size, false, flag); flushed = false };
	if
	:: flag -> lane_ring()
	:: else
	fi;
	if
	:: size == room -> notify_stall(STALL_ROOM)
	:: else
	fi
}

inline tlssep_flush() {
	atomic { flag = (stall == STALL_ROOM); idle = (stall == STALL_NONE); stall = (flag -> STALL_FLUSH : stall) };
	if
	:: idle && !flushed -> notify_stall(STALL_FLUSH); flag = true
	:: else
	fi;
	if
	:: flag -> lane_ring()
	:: else
	fi
}

/* Non-blocking calls. A blocking one is the same, with a poll for plugs == 0 between its tries. */
active proctype writer() {
	bool flag, idle, flushing;
	byte room, size;

	do
	:: assert(plugs > 0 || stall == STALL_NONE); /* never writable in vain, even while the worker runs */
		flag = (stall == STALL_NONE); /* await_writable() */
		if
		:: write_ended -> break
		:: else ->
			if
			:: flag && flushing ->
				assert(filled == 0 && !backlog && !file && !requested);
				flushing = false
			:: flag && !flushing -> put()
			:: flag && !flushing ->
				notify_stall(STALL_FILE);
				atomic { requested = true; edge = true }
			:: !flushing -> tlssep_flush(); flushing = true
			:: !flag -> end_poll: plugs == 0
			:: break
			fi
		fi
	od
}

active proctype at_rest() {
	timeout;
	assert((plugs == 0) == (stall == STALL_NONE || write_ended));
	assert(stall != STALL_ROOM || filled > HALF);
	assert(blocked || write_ended || (filled == 0 && !file && !backlog && stall == STALL_NONE))
}
