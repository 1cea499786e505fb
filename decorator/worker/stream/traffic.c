#include "decorator/worker/stream/traffic.h"

#include <malloc.h>
#include <sys/mman.h>

#define EASY_GRANTS 8
#define MOST_GRANTS 128                     /* 64 MiB of rings */
#define PROOF_BYTES ((uint64_t)512 * 1024)  /* that a reader must take to earn a grant */
#define FILLING_BYTES ((uint64_t)16 * 1024) /* in one turn, which asks for a grant */

#define HEAVY_TRIM_MS 1000
#define LIGHT_TRIM_MS 5000
#define LIGHT_BYTES 4096 /* in a ring at once, or through both from one look to the next */
#define WARM_SLOTS 8     /* the first, which keep their pages for the next connection */
#define CROWD 64         /* connections, after which the heap is worth trimming */

static bool answer_due;
static unsigned grants;

/* What a slot's rings hold. This outlasts its connection. */
static enum { PAGES_NONE, PAGES_FIRST, PAGES_MANY } pages[TLSSEP_MAX_CONNECTIONS];

/* drained is how many bytes the ring's reader has taken in all. */
static bool grant(struct flow *flow, struct ring *ring, uint64_t drained)
{
	bool proven = drained >= flow->drained + PROOF_BYTES;

	if (grants >= (proven ? MOST_GRANTS : EASY_GRANTS))
		return false;
	grants++;
	flow->granted = true;
	ring->withheld = false;
	ring->shared->granted = true;
	return true;
}

static void revoke_grant(struct flow *flow, struct ring *ring, uint64_t drained)
{
	flow->drained = drained;
	if (!flow->granted)
		return;
	grants--;
	flow->granted = false;
	ring->withheld = true;
	ring->shared->granted = false;
}

static bool consider_incoming(struct connection *connection)
{
	struct ring *ring = &connection->in;
	size_t unread = ring_unconsumed(ring);
	bool filling = unread >= FILLING_BYTES ||
	               ring->position - connection->traffic.in.position >= FILLING_BYTES;

	return filling && grant(&connection->traffic.in, ring, ring->position - unread);
}

/* Bytes that the kernel has only buffered prove nothing, so we count the acknowledged ones. */
static void consider_outgoing(struct connection *connection)
{
	struct flow *flow = &connection->traffic.out;
	const struct wire *wire = &connection->wire;
	bool needs_proof = grants >= EASY_GRANTS && grants < MOST_GRANTS &&
	                   wire->sent >= flow->drained + PROOF_BYTES;
	uint64_t acknowledged = needs_proof ? MIN(wire_progress(wire), wire->sent) : 0;

	grant(flow, &connection->out, acknowledged);
}

static void plan_trim(struct connection *connection)
{
	int64_t wait = pages[connection->index] == PAGES_MANY ? HEAVY_TRIM_MS : LIGHT_TRIM_MS;

	connection->traffic.moved = 0;
	if (connection->phase == PHASE_OPEN && pages[connection->index] != PAGES_NONE)
		connection_set_timer(connection, TIMER_TRIM, deadline_in(wait));
}

static void note_pages(struct connection *connection, bool many)
{
	bool was_many = pages[connection->index] == PAGES_MANY;

	pages[connection->index] = many || was_many ? PAGES_MANY : PAGES_FIRST;
	if (connection->timers[TIMER_TRIM] == NEVER || (many && !was_many))
		plan_trim(connection);
}

bool traffic_note(struct connection *connection)
{
	const struct ring *in = &connection->in, *out = &connection->out;
	struct traffic *traffic = &connection->traffic;
	uint64_t received = in->position - traffic->in.position;
	uint64_t sent = out->position - traffic->out.position;
	bool sends_file = connection->file.fd >= 0 && !connection->wire.backlog;
	bool grown = false;

	if (received == 0 && sent == 0 && !sends_file)
		return false;
	if (received > 0 && !traffic->in.granted)
		grown = consider_incoming(connection);
	if ((sent >= FILLING_BYTES || sends_file) && !traffic->out.granted)
		consider_outgoing(connection);
	note_pages(connection, in->position - in->base > LIGHT_BYTES ||
	                               out->position - out->base > LIGHT_BYTES || sends_file);

	/* Data that goes the other way from the last is a conversation. */
	answer_due = traffic->sent_last ? received > 0 : sent > 0;
	if (sent > 0 && connection->slot->flushing)
		answer_due = true;
	traffic->sent_last = sent > 0;
	traffic->moved += received + sent;
	traffic->in.position = in->position;
	traffic->out.position = out->position;
	return grown;
}

bool traffic_answer_is_due(void)
{
	return answer_due;
}

void traffic_mark_heavy(const struct connection *connection)
{
	pages[connection->index] = PAGES_MANY;
}

static void give_pages_back(struct connection *connection, size_t size)
{
	madvise(connection->slot->in_data, size, MADV_REMOVE);
	pages[connection->index] = PAGES_NONE;
}

static void revoke_grants(struct connection *connection)
{
	revoke_grant(&connection->traffic.in, &connection->in, connection->in.position);
	revoke_grant(&connection->traffic.out, &connection->out, connection->wire.sent);
}

/* A heartbeat does not keep the pages of a burst. It does keep the first, which it needs itself. */
static bool is_quiet(const struct connection *connection)
{
	uint64_t allowed = pages[connection->index] == PAGES_MANY ? LIGHT_BYTES : 0;

	return connection->traffic.moved <= allowed && connection->file.fd < 0 &&
	       connection->wire.kept.size == 0;
}

/* Only the rings are trimmed, since the application may be filling fed at any time. */
void traffic_trim(struct connection *connection)
{
	if (is_quiet(connection) && ring_hold(&connection->out)) {
		if (ring_used(&connection->out) == 0 && ring_unconsumed(&connection->in) == 0) {
			revoke_grants(connection);
			give_pages_back(connection, 2 * RING_SIZE);
		}
		ring_let_go(&connection->out);
	}
	plan_trim(connection);
}

/* The heap shrinks by itself only from its top, and the backlogs of a crowd lie all over it. */
static void trim_heap(void)
{
	static uint32_t peak;

	peak = MAX(peak, lane.connection_count);
	if (peak >= CROWD && lane.connection_count <= peak / 4) {
		malloc_trim(0);
		peak = lane.connection_count;
	}
}

void traffic_end(struct connection *connection)
{
	revoke_grants(connection);
	if (lane.leaving)
		return;
	if (pages[connection->index] == PAGES_MANY && connection->index >= WARM_SLOTS)
		give_pages_back(connection, 2 * RING_SIZE + FED_MAX);
	trim_heap();
}
