/*
 * All that passes between the commands tlssep status and tlssep disconnect and the decorators.
 *
 * The command starts a decorator as any program does, and greets it as AGENT_PROGRAM. That makes it
 * an agent, which knows from the kernel who asks, and which can reach the keepers' sockets. Each
 * request to the agent comes with a socket. The answer arrives on that, in any number of packets,
 * and ends when it is closed. The agent passes a request for a keeper on with its socket, and the
 * keeper does the same with one for a worker, so neither reads what a worker answers.
 */
#ifndef STATUS_MESSAGES_H
#define STATUS_MESSAGES_H

#include "channel/codec.h"
#include "decorator/status/ledger.h"

#define AGENT_PROGRAM "/dev/null/agent" /* No program can have this path. */
#define CONTROL_MAX ((size_t)1024)      /* of a request */
#define PACKET_MAX ((size_t)60 * 1024)  /* of each packet of an answer */
#define SEND_PATIENCE_MS 5000           /* for the command to take a packet */

/* Each answer begins with a status. The comments say what follows if that is OK. */
enum control {
	/* For the agent. After the items of these two comes a zero. */
	CONTROL_LIST,    /* a one and a keeper_address, for each keeper */
	CONTROL_LEDGERS, /* a one and a stored_counts, for each record */

	/* For a keeper. */
	CONTROL_DESCRIBE,     /* a context_facts, and each of its usage_facts */
	CONTROL_END_SESSIONS, /* nothing */
	CONTROL_STOP_SIGNING, /* a u32: how many keys have stopped signing for the caller */
	CONTROL_END_WORKER,   /* nothing */

	/* For a worker. */
	CONTROL_CONNECTIONS, /* a connections_page, and each of its connection_facts */
	CONTROL_CUT,         /* a u32: how many it has cut */
	CONTROL_COUNT
};

struct keeper_address {
	uint32_t user;
	const char *name; /* of its socket */
};
void code_keeper_address(struct codec codec, struct keeper_address *address);

#define NO_SLOT UINT32_MAX

struct control_request {
	uint32_t control; /* an enum control */
	struct keeper_address keeper;
	uint32_t worker;     /* its pid */
	uint32_t first_slot; /* for CONTROL_CONNECTIONS; NO_SLOT only counts them */

	/* For CONTROL_CUT and CONTROL_STOP_SIGNING. All that is given must match. */
	uint32_t identity; /* the number of its usage, or 0 */
	const char *peer;  /* may be NULL */
};
void code_control_request(struct codec codec, struct control_request *request);

struct stored_counts {
	uint32_t user;
	uint32_t ledger; /* an enum ledger */
	struct ledger_record record;
};
void code_stored_counts(struct codec codec, struct stored_counts *stored);

struct context_facts {
	const char *program, *profile; /* either may be NULL */
	uint32_t pid;                  /* of the process that started the context, or 0 */
	uint32_t mode;                 /* a tlssep_mode_t */
	const char *replaced;          /* a file of its code that is no longer on disk, or NULL */
	struct message workers;        /* a run of worker_facts */
	uint32_t usage_count;

	/* The rest of its struct caller. */
	struct message groups; /* an array of gid_t, which may be unaligned */
	const char *bound_profile;
};
void code_context_facts(struct codec codec, struct context_facts *facts);

struct worker_facts {
	uint32_t pid;
	uint32_t served_pid; /* of the process whose lane this is, or 0 */
};
void code_worker_facts(struct codec codec, struct worker_facts *facts);

/* These are the fields of a struct usage. */
struct usage_facts {
	uint32_t number, kind;
	const char *path, *name;
	uint64_t expires;
	bool is_lent, is_stopped;
};
void code_usage_facts(struct codec codec, struct usage_facts *facts);

struct connections_page {
	uint32_t total;             /* of the worker's live connections */
	uint32_t next_slot;         /* to ask for the next page, or NO_SLOT */
	struct message connections; /* a run of connection_facts */
};
void code_connections_page(struct codec codec, struct connections_page *page);

struct connection_facts {
	bool is_server;
	const char *address, *peer_name, *version, *group; /* each may be empty */
	uint32_t age;                                      /* in seconds */
	uint64_t received, sent;
};
void code_connection_facts(struct codec codec, struct connection_facts *facts);

#endif
