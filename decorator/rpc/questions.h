/*
 * All that passes between a worker and the keeper. No question names a file, and no answer holds a
 * private key.
 *
 * A question is a question_header and a body. The answer is the header's id, a status, and a body
 * if the status is OK. A worker may have several questions open, and they are answered in any
 * order. The keeper also sends notices, which look like answers with the id NOTICE_ID. The first
 * notice comes before any answer.
 */
#ifndef DECORATOR_RPC_QUESTIONS_H
#define DECORATOR_RPC_QUESTIONS_H

#include "channel/codec.h"
#include "decorator/pki/digest.h"
#include "decorator/pki/suites.h"
#include "decorator/policy/select.h"

/* Of a question or an answer. A TLS 1.2 client signs its whole transcript. */
#define QUESTION_MAX ((size_t)160 * 1024)

enum question {
	ASK_RULE,       /* host_question; rule */
	ASK_ANCHORS,    /* anchors_question; anchors_answer */
	ASK_CRLS,       /* crls_question; crls_answer, with a sealed memfd that holds the CRLs */
	ASK_IDENTITIES, /* identities_question; identities_answer */
	ASK_SIGN,       /* sign_question; sign_answer */
	ASK_PIN,        /* pin_question; pin_answer */
	ASK_RESOLVER,   /* host_question; no body, but a socket to a new resolver */
	ASK_LOG,        /* log_question; it is not answered */
	ASK_STANDING,   /* standing_question; standing_answer */
	ASK_ADMISSION,  /* admission_question; no body, once the line is in the log */
	ASK_COUNT
};

struct question_header {
	uint32_t question; /* an enum question */
	uint32_t id;
};
void code_question_header(struct codec codec, struct question_header *header);

#define NOTICE_ID UINT32_MAX

/* The keeper also passes on requests of status/messages.h, with this id and no status before them.
 */
#define ORDER_ID (UINT32_MAX - 1)

struct ticket_key {
	uint8_t name[16], cipher[32], mac[32];
};

/* Sent when a worker starts, and again after any of it has changed. */
struct notice {
	uint64_t changes; /* rises whenever an earlier answer may have become wrong */
	uint32_t mode;    /* a tlssep_mode_t */
	bool hosts_matter;
	struct ticket_key ticket_keys[2]; /* the newest first */
};
void code_notice(struct codec codec, struct notice *notice);

/*
 * While the policy treats all hosts alike, a worker asks about ANY_HOST, so that one answer serves
 * for all. If hosts have come to matter meanwhile, the answer's status is AGAIN.
 */
#define ANY_HOST "any host"

struct host_question {
	const char *host; /* the server that a client expects; NULL asks for a server's rule */
};
void code_host_question(struct codec codec, struct host_question *question);

/* A file or a directory of CAs or CRLs. Workers know it only by its number. */
struct source_id {
	uint32_t number;
	struct digest digest;
};
void code_source_id(struct codec codec, struct source_id *source);

/* The part of a stanza that a connection's trust rests on. */
struct trust {
	struct quorum quorum;
	bool require_client_cert;
	bool for_one_host; /* The stanza names one exact host, and any pins are its own. */
	struct message ca_sources, crl_sources; /* runs of source_id */
	struct message pins;                    /* a run of strings */
	struct digest dane; /* of the resolver's settings and anchors, if the quorum lists dane */
	struct narrowing narrowing;
};
void code_trust(struct codec codec, struct trust *trust);
void code_narrowing(struct codec codec, struct narrowing *narrowing);

/* The stanza for one connection. */
struct rule {
	struct place place;
	bool debug;
	bool log_peers;
	uint32_t stall_timeout; /* in seconds */
	struct trust trust;
};
void code_rule(struct codec codec, struct rule *rule);

struct anchors_question {
	uint32_t source;
	uint32_t subject_hash;
};
void code_anchors_question(struct codec codec, struct anchors_question *question);

struct anchors_answer {
	struct digest digest;        /* of the source as it is now */
	struct message certificates; /* as put_certificate() writes them */
};
void code_anchors_answer(struct codec codec, struct anchors_answer *answer);

struct crls_question {
	uint32_t source;
};
void code_crls_question(struct codec codec, struct crls_question *question);

struct crls_answer {
	struct digest digest; /* of the source as it is now */
};
void code_crls_answer(struct codec codec, struct crls_answer *answer);

struct identities_question {
	uint32_t role;    /* an enum role */
	const char *host; /* a client's server, or the SNI that a server got; may be NULL */
	const char *name; /* may be NULL */
	bool check_dates;
};
void code_identities_question(struct codec codec, struct identities_question *question);

/* An identity as a worker may know it. */
struct offered_identity {
	uint32_t key;          /* Each key and chain has its own number, which is never reused. */
	uint32_t identity;     /* The number of its struct usage, which stays through renewals. */
	bool in_device;        /* so signing may be slow */
	struct message chain;  /* as put_certificate() writes them, the leaf first */
	struct message staple; /* an OCSP response, or empty */
};

struct identities_answer {
	uint64_t expires; /* when to ask again because of a staple, in seconds since 1970; or 0 */
	uint32_t count;
	struct offered_identity item[IDENTITIES_MAX];
};
void code_identities_answer(struct codec codec, struct identities_answer *answer);

/* Asks about an identity that a live connection has presented. */
struct standing_question {
	struct identities_question wish; /* as it was asked then */
	uint32_t identity;
};
void code_standing_question(struct codec codec, struct standing_question *question);

enum standing {
	STANDING_GRANTED,
	STANDING_REPLACED, /* It has gone from the stanza, and a handshake would get another. */
	STANDING_REMOVED,
	STANDING_NOT_GRANTED,
	STANDING_NO_PROFILE,
	STANDING_COUNT
};

struct standing_answer {
	uint32_t standing; /* an enum standing */
};
void code_standing_answer(struct codec codec, struct standing_answer *answer);

struct admission_question {
	const char *host; /* as for ASK_RULE */
	const char *text;
};
void code_admission_question(struct codec codec, struct admission_question *question);

struct sign_question {
	uint32_t key;
	const char *digest; /* NULL for EdDSA */
	bool pss;
	struct message message;
};
void code_sign_question(struct codec codec, struct sign_question *question);

struct sign_answer {
	struct message signature;
};
void code_sign_answer(struct codec codec, struct sign_answer *answer);

struct pin_question {
	const char *host;
	uint32_t port;
	const char *pin; /* to store if the host has none; may be NULL */
};
void code_pin_question(struct codec codec, struct pin_question *question);

struct pin_answer {
	const char *pin; /* the stored one, or an empty string */
};
void code_pin_answer(struct codec codec, struct pin_answer *answer);

struct log_question {
	uint32_t priority;
	const char *text;
};
void code_log_question(struct codec codec, struct log_question *question);

#endif
