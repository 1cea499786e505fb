/* The policy as it applies to our caller. Start-up and reload are the same path. */
#ifndef KEEPER_STATE_H
#define KEEPER_STATE_H

#include "decorator/load/match.h"

#include <stdatomic.h>

/* One version of the policy. It never changes, so a thread that holds it needs no lock. */
struct snapshot {
	struct config *config; /* with only the stanzas that select our program */
	uint64_t version;
	bool hosts_matter;
	atomic_uint references;
	bool lacks_profile; /* that our program has named, and so serves it no longer */
};

void snapshot_release(struct snapshot *snapshot);
typedef struct snapshot snapshot_s;
DEFINE_AUTO(snapshot_s, snapshot_release)

/* Fails with AGAIN if a worker has asked about ANY_HOST, and hosts have come to matter. */
MUST_CHECK bool check_host_named(const struct snapshot *policy, const char *host,
                                 struct error *error);

/* Both arguments must last. Fails unless the policy serves this program. */
MUST_CHECK bool state_load(const struct caller *caller, struct program *program,
                           struct error *error);

/* Takes up any change, at most twice a second, and gives the policy if it serves this program. */
struct snapshot *state_acquire(struct error *error);

/* Takes up any change, however recent the last look was. */
void state_look_now(void);

/* The last policy that loaded, without looking for changes. Never waits for a file. */
struct snapshot *state_last(void);

/* Call about once a second. Takes up changes, less often the more drop-ins there are to look at. */
void state_look_when_idle(void);

#endif
