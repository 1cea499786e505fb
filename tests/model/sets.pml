/*
 * How a set is woken: lib/set.c, and sets.c and ring_transport.c in decorator/worker/stream. The set
 * has one member. The program treats events as edges: it reads until a read gives AGAIN, and after
 * a short write it waits for an event.
 */
#include "lane.pml"

#define SLEEPS_PER_DRAIN 2
#define SOCKET_SIZE 5

bool changed, changed_word; /* the board */
bool set_asleep = true;     /* the set's bell */
byte bytes;                 /* in the set's socket */
bool woken;                 /* Epoll holds an event for that socket. */
bool awaits_room;           /* The program's last write was short. */

inline wake() {
	atomic {
		if
		:: bytes < SOCKET_SIZE -> bytes++; woken = true
		:: else
		fi
	}
}

inline ring_set_bell() {
	if
	:: atomic { set_asleep -> set_asleep = false }; wake()
	:: else
	fi
}

inline set_mark() {
	if
	:: OMITTED("mark first") -> ring_set_bell(); changed = true; changed_word = true
	:: OMITTED("slot first") -> changed_word = true; changed = true; ring_set_bell()
	:: else -> changed = true; changed_word = true; ring_set_bell()
	fi
}

active proctype worker() {
	bool flag;

	if /* A connection of an earlier set with this number sends its byte on the old socket. */
	:: set_asleep = false
	:: skip
	fi;
	if /* set_adopt() */
	:: !set_asleep && !OMITTED("adopt") -> wake()
	:: else
	fi;
end:	do
	:: atomic { filled < SIZE -> ring_publish(1, false, flag) };
		if
		:: flag -> flag = false; set_mark()
		:: else
		fi
	:: atomic { stall == STALL_ROOM -> stall = STALL_NONE }; set_mark()
	:: break
	od
}

inline gather() {
	atomic { found = changed_word; changed_word = false };
	atomic { found = found && changed; changed = changed && !found };
	readable = found && !dozing;
	atomic { writable = found && stall == STALL_NONE; found = readable || writable }
}

inline fall_asleep() {
	atomic {
		set_asleep = true;
		if
		:: sleeps < SLEEPS_PER_DRAIN && !OMITTED("count sleeps") -> sleeps++
		:: else
		fi
	}
}

/* Several bytes may make one event, so counting the events would let the socket fill up. */
inline take_wakes() {
	if
	:: atomic { woken -> woken = false };
		if
		:: OMITTED("count sleeps") -> sleeps++
		:: else
		fi;
		if
		:: atomic { sleeps >= SLEEPS_PER_DRAIN -> sleeps = 0; bytes = 0 }
		:: else
		fi
	:: else
	fi
}

active proctype program() {
	bool blocks, found, readable, writable;
	byte sleeps;

set_wait:
	gather();
	if
	:: found -> goto serve
	:: !found -> blocks = false
	:: !found ->
		blocks = true;
		set_asleep = false;
		fall_asleep();
		if
		:: OMITTED("look before epoll")
		:: else -> gather()
		fi
	fi;
	do
	:: found -> break
	:: else ->
end_epoll:	woken || !blocks;
		take_wakes();
		gather();
		if
		:: found -> break
		:: else -> fall_asleep()
		fi;
		if
		:: OMITTED("look after epoll")
		:: else -> gather()
		fi;
		if
		:: !found && !blocks -> end_poll: woken; goto set_wait /* in another event loop */
		:: else
		fi
	od;

serve:
	atomic { set_asleep = false; blocks = false; awaits_room = awaits_room && !writable };
	do
	:: atomic { readable && filled > 0 -> filled = 0 };
		if
		:: OMITTED("doze again")
		:: else -> ring_doze(found)
		fi
	:: else -> break
	od;
	atomic {
		found = false;
		readable = false;
		writable = false;
		if
		:: !awaits_room -> awaits_room = true; stall = STALL_ROOM
		:: skip
		fi
	};
	goto set_wait
}

active proctype at_rest() {
	timeout;
	assert(filled == 0);
	assert(!awaits_room || stall == STALL_ROOM)
}
