/*
 * A close goes through the slot, and must overtake neither the REQUEST_OPEN nor a REQUEST_FILE,
 * which go through the lane's socket: lib/close.c and write.c, and the worker's requests.c and
 * collect() in stream/ring_transport.c.
 */
#include "lane.pml"

#define FILES_MAX 2

bool open_requested;  /* on the lane's socket */
byte files_requested; /* the same, and behind it */

bool ending; /* the slot */
byte files;

bool opened, released; /* the worker's own */
byte files_served;

active proctype application() {
	atomic { open_requested = true; edge = true };
	do
	:: files < FILES_MAX -> /* request_file() */
		atomic { files_requested++; edge = true };
		files++
	:: ending = true; lane_ring(); break /* connection_ask_to_end() */
	:: break
	od
}

/* Takes one request or none, as a round may end before ours. Epoll then reports the rest again. */
inline serve_requests() {
	atomic {
		if
		:: open_requested ->
			open_requested = false;
			opened = true;
			if
			:: OMITTED("turn after open")
			:: else -> scheduled = true
			fi
		:: !open_requested && files_requested > 0 ->
			assert(!released); /* The worker would take this for a lie. */
			files_requested--;
			files_served++;
			if
			:: OMITTED("turn after file")
			:: else -> scheduled = true
			fi
		:: skip
		fi;
		edge = open_requested || files_requested > 0
	}
}

inline collect() {
	if
	:: OMITTED("order") -> all_came = (files == files_served); asked = ending
	:: else -> asked = ending; all_came = (files == files_served)
	fi;
	if
	:: asked && (all_came || OMITTED("files")) -> released = true
	:: else
	fi
}

active proctype worker() {
	bool turn, asked, all_came;

	do
	:: await_events();
		scheduled = false; /* Here, edge is the lane's socket, which itself schedules nothing. */
		serve_requests();
		lane_for_each_due(turn);
		if
		:: turn && opened -> collect()
		:: else
		fi
	od
}

active proctype at_rest() {
	timeout;
	assert(released == ending)
}
