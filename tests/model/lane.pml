/*
 * What the models share: one ring (channel/ring.c), the doorbell (lib/lane.c) and the worker's
 * loop (decorator/worker/worker.c and stream/lane.c). Each inline bears the name of its function. A
 * statement touches shared memory once, and statements interleave as sequentially consistent atomics
 * do. A ring has one size here, and only sets.pml has a set.
 *
 * The peer and the application may stop for good at any point, so that no later event can hide a
 * lost wake-up. A process that blocks anywhere but at an "end" label is a deadlock.
 */
#define SIZE 2
#define HALF (SIZE / 2)

/* $OMIT names a safeguard to take out. The brackets get the calls past spin's purity check. */
#define OMITTED(name) c_expr { !(strcmp)((getenv)("OMIT") ?: "", name) }

mtype = { STALL_NONE, STALL_ROOM, STALL_FLUSH, STALL_FILE };

byte filled;               /* tail - head, which a side learns by one load */
bool dozing = true, ended; /* in the tail's word */
mtype stall = STALL_NONE;

bool called, called_word, asleep; /* the board */
bool bell, edge;                  /* what epoll holds for the doorbell and for the socket */
bool scheduled;                   /* the worker's own */

inline compare_exchange(word, from, to, won) {
	atomic { won = (word == from); word = (won -> to : word) }
}

inline ring_publish(size, end, wake) {
	atomic { filled = filled + size; ended = end; wake = dozing; dozing = false }
}

inline ring_doze(began) {
	if
	:: atomic { !dozing && ((!ended && filled == 0) || OMITTED("doze")) -> dozing = true };
		began = true
	:: else -> began = false
	fi
}

inline ring_stall(stalled) {
	stall = STALL_ROOM;
	if
	:: filled > HALF || OMITTED("stall") -> stalled = true
	:: else -> stalled = false
	fi
}

inline ring_unstall(wake) {
	wake = (stall == STALL_ROOM);
	wake = wake && filled <= HALF;
	if
	:: wake -> compare_exchange(stall, STALL_ROOM, STALL_NONE, wake)
	:: else
	fi
}

inline lane_ring() {
	called = true;
	called_word = true;
	if
	:: atomic { asleep -> asleep = false }; bell = true
	:: else
	fi
}

inline await_events() {
	if
	:: scheduled || called_word
	:: bell || edge /* seen while spinning */
	:: !scheduled && !called_word ->
		asleep = true;
		if
		:: called_word && !OMITTED("sleep")
		:: else -> end_sleep: bell || edge
		fi;
		asleep = false
	fi;
	atomic { scheduled = scheduled || edge; bell = false; edge = false }
}

/* Tells whether the connection gets a turn. */
inline lane_for_each_due(turn) {
	atomic { turn = scheduled || called_word; called_word = false };
	if
	:: turn -> atomic { turn = scheduled || called; called = false; scheduled = false }
	:: else
	fi
}
