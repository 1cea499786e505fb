/* An idle ring gives its pages back: put() in lib/write.c, and traffic_trim_if_idle(). */
#include "lane.pml"

bool held;
bool copied; /* bytes are in the ring, and not yet published */

active proctype writer() {
	bool wake;

end:	do
	:: filled < SIZE ->
		atomic { !held -> held = true };
		copied = true;
		atomic { ring_publish(1, false, wake); copied = false };
		held = false
	od
}

active proctype worker() {
	do
	:: filled > 0 -> filled--
	:: atomic { !held || OMITTED("hold") -> held = true };
		if
		:: filled == 0 || OMITTED("empty") -> assert(filled == 0 && !copied) /* madvise() */
		:: else
		fi;
		held = false
	od
}
