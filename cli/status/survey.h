/* Finding the live contexts, and asking each what it holds. */
#ifndef CLI_STATUS_SURVEY_H
#define CLI_STATUS_SURVEY_H

#include "cli/status/calls.h"
#include "decorator/status/usage.h"

struct live_worker {
	struct worker_facts facts;
	bool is_silent; /* It gave no answer, or a malformed one. */
	int64_t took_ms;
	uint32_t total;
	struct connection_facts *connections;
	size_t connection_count;
};

struct live_context {
	struct keeper_address keeper;
	uint32_t keeper_pid;
	bool is_silent; /* Its keeper gave no answer, so all that follows is empty. */
	struct context_facts facts;
	struct usage_facts *usages;
	size_t usage_count;
	struct live_worker *workers;
	size_t worker_count;
};

struct survey {
	struct live_context *contexts; /* by user, program and pid */
	size_t count;
};

/* Asks the keepers. Each also saves its counts, so the ledgers are up to date afterwards. */
struct survey survey_contexts(void);

/* Asks the workers how many connections they have and, with in_detail, which. */
void survey_connections(struct survey *survey, bool in_detail);

/* Takes one page of a worker's answer. Gives the slot to ask for next, or NO_SLOT. */
uint32_t survey_take_page(struct live_worker *worker, uint32_t first_slot,
                          struct message untrusted);

uint64_t count_connections(const struct live_context *context);

/* Whether its keeper and all of its workers have answered. */
bool is_answering(const struct live_context *context);

/* Whether this is a key that the context holds now. */
bool is_held_key(const struct usage_facts *usage);

#endif
