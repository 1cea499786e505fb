#include "decorator/worker/review.h"

#include "decorator/worker/rulings.h"
#include "decorator/worker/stream/connection.h"

/*
 * An editor may leave the policy empty for a moment, so a withdrawal must be seen in two reads, two
 * seconds apart. The keeper may answer from a read that is half a second old.
 */
#define SECOND_READ_MS 2500

#define HANDSHAKE_RETRY_MS 500

static const struct error revoked = { TLSSEP_STATUS_UNTRUSTED,
	                              "the peer's certificate has been revoked" };
static const struct error issuer_revoked = {
	TLSSEP_STATUS_UNTRUSTED, "an issuer of the peer's certificate has been revoked"
};

static const char *const withdrawals[STANDING_COUNT] = {
	[STANDING_REPLACED] = "the policy has replaced it with one for other names",
	[STANDING_REMOVED] = "the policy no longer names it here",
	[STANDING_NOT_GRANTED] = "the policy no longer grants it to this user",
	[STANDING_NO_PROFILE] = "the policy no longer has this program's profile",
};

static struct {
	uint64_t changes; /* the keeper's count when the latest pass began */
	int64_t began;
	bool under_way;
	uint32_t index; /* of the slot that the pass has reached */
	int64_t next;   /* when to pass again over what is left undecided */
} pass = { .next = NEVER };

static void come_back(int64_t when)
{
	pass.next = MIN(pass.next, when);
}

static bool is_revoked(const struct grounds *grounds, const struct ruling *lists,
                       const struct error **ret_cause)
{
	bool is_leaf;

	if (!grounds->peer.ancestry || !lineage_revoked(&grounds->peer, &lists->crls, &is_leaf))
		return false;
	*ret_cause = is_leaf ? &revoked : &issuer_revoked;
	return true;
}

/* A renewal may come under a new file name. It is known by being for the same names. */
static bool is_withdrawn(struct presented *own, const struct ruling *grant)
{
	if (grant->standing == STANDING_GRANTED)
		return false;
	for (size_t i = 0; i < grant->successor_count; i++) {
		if (grant->successors[i].names == own->names) {
			*own = grant->successors[i];
			return false;
		}
	}
	return true;
}

static void doubt_or_cut(struct connection *connection, enum standing standing)
{
	struct grounds *grounds = &connection->tls.grounds;
	struct error cause;

	if (grounds->doubted_since == 0)
		grounds->doubted_since = now_ms();
	if (pass.began < grounds->doubted_since + SECOND_READ_MS) {
		come_back(grounds->doubted_since + SECOND_READ_MS);
		return;
	}
	error_set(&cause, TLSSEP_STATUS_DENIED, "our identity has been withdrawn: %s",
	          withdrawals[standing]);
	connection_cut(connection, &cause);
}

/* Returns false if it has to wait for the keeper, and must then be called again. */
static bool judge(struct connection *connection)
{
	struct grounds *grounds = &connection->tls.grounds;
	const struct error *cause;
	struct ruling lists, grant;

	if (!ruling_on_crls(&connection->tls, &lists))
		return false;
	if (is_revoked(grounds, &lists, &cause)) {
		connection_cut(connection, cause);
		return true;
	}
	if (!ruling_on_identity(&connection->tls, &grant))
		return false;
	if (is_withdrawn(&grounds->own, &grant)) {
		doubt_or_cut(connection, grant.standing);
		return true;
	}
	grounds->doubted_since = 0;
	if (lists.ask_again || grant.ask_again)
		come_back(deadline_in(SECOND_READ_MS));
	else if (task_unfinished(&connection->tls.task)) /* It may yet present an identity. */
		come_back(deadline_in(HANDSHAKE_RETRY_MS));
	else
		grounds->reviewed = pass.changes;
	return true;
}

static bool needs_review(const struct connection *connection)
{
	if (!connection || connection->tls.grounds.reviewed >= pass.changes)
		return false;
	/* A handshake that began before the change may rest on an answer from then. */
	if (connection->phase == PHASE_HANDSHAKE) {
		come_back(deadline_in(HANDSHAKE_RETRY_MS));
		return false;
	}
	return connection->tls.ssl &&
	       (connection->phase == PHASE_OPEN || connection->phase == PHASE_FLUSHING);
}

static void begin_pass_if_due(void)
{
	/* The first notice tells of no change. */
	if (pass.changes == 0)
		pass.changes = keeper_notice.changes;
	if (pass.changes == keeper_notice.changes && (pass.next == NEVER || now_ms() < pass.next))
		return;
	pass.changes = keeper_notice.changes;
	pass.began = now_ms();
	pass.under_way = true;
	pass.index = 0;
	pass.next = NEVER;
}

static void continue_pass(void)
{
	if (!rulings_continue())
		return;
	for (; pass.index < lane.slots_used; pass.index++) {
		struct connection *connection = lane.connections[pass.index];

		if (needs_review(connection) && !judge(connection))
			return;
	}
	rulings_forget();
	pass.under_way = false;
}

void review_serve(void)
{
	if (!pass.under_way)
		begin_pass_if_due();
	if (pass.under_way)
		continue_pass();
	lane.next_timer = MIN(lane.next_timer, pass.under_way ? rulings_deadline() : pass.next);
}

bool review_is_due(void)
{
	if (pass.under_way)
		return !rulings_waiting();
	return pass.changes != keeper_notice.changes;
}
