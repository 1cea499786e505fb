/*
 * A worker does the TLS for one lane, on one thread. It parses all that comes from the network and
 * from the application, and so it has no private key and no way to open anything.
 */
#ifndef WORKER_WORKER_H
#define WORKER_WORKER_H

#include "channel/host.h"
#include "decorator/decorator.h"
#include "decorator/pki/pem.h"
#include "decorator/policy/select.h"
#include "decorator/rpc/questions.h"
#include "decorator/pki/suites.h"

#include <openssl/sha.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <syslog.h>

#define RECORD_SIZE ((size_t)16384)
#define BATCH_SIZE ((size_t)256 * 1024) /* what one connection moves, each way, in one turn */

/* A socket as OpenSSL sees it: reads come from one batch, and writes never block. */
struct wire {
	int fd;
	bool readable, blocked; /* as far as epoll has told us */
	bool hung_up;           /* so a short read does not mean that there is no more */
	bool broken;            /* neither direction is open */
	bool ended;             /* no more will arrive */
	int receive_errno, send_errno;
	struct span fed;  /* untrusted input that comes before the socket's */
	BIO *flight;      /* see bio_control() */
	uint8_t *backlog; /* ciphertext that the socket has not taken yet */
	size_t backlog_at, backlog_size;
	uint64_t sent, taken; /* the second as of the last wire_progressing() */
	int64_t progress_time;
};

/* The policy for one connection. The views point into answer. */
struct rule {
	uint8_t *answer;
	struct place place;
	struct quorum quorum;
	bool require_client_cert, debug;
	struct message ca_sources, crl_sources, pins, narrowing;
};

/* A certificate that we present. */
struct own {
	X509 *leaf;
	certificates *intermediates;
	EVP_PKEY *key;
};

/* What the program brought to a connection. Any part may be NULL. Connections share it. */
struct supplied {
	unsigned references;
	uint8_t hash[SHA256_DIGEST_LENGTH];
	certificates *anchors;
	crls *crls;
	uint8_t pin_bytes[2 * REQUEST_MAX];
	struct message pins;
	struct own own;
};

/* What is needed only until the handshake is over. */
struct handshake {
	enum role role;
	struct rule rule;
	uint64_t generation;
	int64_t deadline;
	int verify_mode;
	bool tls13_only;
	struct supplied *supplied;              /* may be NULL */
	char *explanation;                      /* NULL unless it was asked for */
	struct host host;                       /* the server that a client expects */
	char *expected_client;                  /* may be NULL */
	char *identity;                         /* may be NULL */
	char server_name[TLSSEP_MAX_NAME_SIZE]; /* may be empty */
	uint8_t alpn[256];                      /* a server's choices, in wire format */
	unsigned alpn_size;
	char local[64], remote[64]; /* empty unless the socket is IP */
	uint16_t server_port;

	/* The handshake begins only when no TLSA look-up is awaited. */
	bool awaiting, asked;
	LIST_ENTRY(connection) waiting;
	struct tlsa *tlsa; /* NULL if there is nothing to look up */

	struct offer {
		const X509 *leaf;
		uint32_t key, staple_source;
	} offers[IDENTITIES_MAX];
	certificates *chain; /* the peer's, as far as it has been verified */
	struct pin stored;   /* the host's first-use key, or empty */
	bool first_use;      /* that method is listed, and the host is new to it */

	/* What the handshake has proved, which a session carries over. */
	char peer_name[TLSSEP_MAX_NAME_SIZE];
	unsigned methods;
	int64_t expires;

	struct error error; /* of a callback: it says more than OpenSSL's */
};

/* The application's side of the rings, where a plain socket has taken its place. */
struct relay {
	struct wire plain;
	struct ring in, out;
	bool delivered; /* the socket has been given the peer's clean end */
};

struct connection {
	uint32_t index;
	struct slot *slot;
	struct ring in, out;
	struct wire wire;
	int notification;
	SSL *ssl;                              /* NULL once it has failed */
	struct handshake *handshake;           /* NULL once it is over */
	struct relay *relay;                   /* usually NULL */
	uint8_t binding[SHA256_DIGEST_LENGTH]; /* what a session must not cross; see session.c */
	bool resumable;

	int file; /* being sent, after all that is in the outgoing ring */
	uint64_t file_offset, file_left;
	uint64_t key_usage; /* since the last key update, in bytes */

	bool established;
	bool unpublished; /* see lane_publish_soon() */
	bool unconfirmed; /* a TLS 1.3 server may still refuse our certificate */
	bool read_ended, read_cut, write_ended;
	bool detached;       /* so tlssep_terminate() does not wait for it */
	bool shut, notified; /* close_notify is wanted; it has been written */
	bool released;       /* the application has closed the connection, or is gone */
	bool finished;       /* we have shut down the socket for writing */
	int64_t deadline;    /* of the next connection_expire() */
	int64_t close_deadline;
	uint64_t drained;
	uint64_t moved_in, moved_out; /* through the rings, by the end of the last turn */
	bool sent_last;               /* the direction in which data last moved */
	bool busy;                    /* since the last look for idleness */
};

/* worker.c */

struct lane {
	struct board *board;
	int memory, epoll;
	uint32_t capacity, handshakes;
	bool conversing; /* the last data to move went the other way from the one before it */
	bool leaving;    /* the application has ended the lane, but may still read its rings */
	struct connection *connections[TLSSEP_MAX_CONNECTIONS];
	struct slot *slots[TLSSEP_MAX_CONNECTIONS];
	bool refused[TLSSEP_MAX_CONNECTIONS]; /* we had no room, and await its REQUEST_CLOSE */
	bool heavy[TLSSEP_MAX_CONNECTIONS];   /* its rings hold more than their first pages */
};
extern struct lane lane;

/* Ends the worker, because the application has broken the protocol. */
noreturn void die_lied_to(const char *how);

MUST_CHECK bool lane_watch(const struct connection *connection, const struct wire *wire);
void lane_schedule(const struct connection *connection);
void lane_set_deadline(struct connection *connection, int64_t deadline);
MUST_CHECK bool lane_watch_resolver(int socket);

/* Small messages are published together at the end of a round, so the application wakes once. */
void lane_publish_soon(struct connection *connection);
void lane_publish_held(void);

struct slot *lane_map(uint32_t index);
void lane_free_slot(uint32_t index);

/* requests.c */

/* Serves the requests that are waiting. Returns false when there will be no more. */
bool serve_requests(void);

/* connection.c */

struct open_request {
	uint32_t flags, timeout;
	const char *expected_name, *server_name, *alpn, *identity, *pins;
	uint32_t sizes[SUPPLY_COUNT];
};

/* Takes the descriptors. Returns false only if there is no room for the connection. */
MUST_CHECK bool connection_open(uint32_t index, int *network, int *notification,
                                const struct open_request *untrusted);

/* Each of these may free the connection. connection_serve() says whether work is left. */
bool connection_serve(struct connection *connection);
void connection_expire(struct connection *connection);

/* The application will read no more. */
void connection_release(struct connection *connection, int64_t close_deadline);
void connection_fail(struct connection *connection, const struct error *error);
void connection_end_read(struct connection *connection, const struct error *error);
void connection_end_write(struct connection *connection, const struct error *error);

/* For the log: its address or, failing that, its name. */
const char *connection_peer(const struct connection *connection);

/* Closes the notification socket. */
void connection_hang_up(struct connection *connection);

/* Shows the application what is in the incoming ring, and wakes it if it dozes. */
void connection_publish(struct connection *connection);

/* Ends the application's stall if it is due, and takes its plug out of the notification socket. */
void connection_unstall(struct connection *connection);

/* transfer.c: each returns whether work is left */

bool transfer_in(struct connection *connection);
bool transfer_out(struct connection *connection);

/* relay.c */

/* Takes the socket. */
MUST_CHECK bool relay_begin(struct connection *connection, int *plain, struct error *error);

/* Before the transfers, and after them. The second returns whether work is left. */
void relay_collect(struct connection *connection);
bool relay_deliver(struct connection *connection);

/* wire.c */

void wire_prepare(void);
BIO *wire_bio(struct wire *wire);
void wire_configure(int socket, bool reset_on_close);

/* Takes in what epoll has said of the socket. */
void wire_note(struct wire *wire, uint32_t events);

/* One system call at most. After a failure, all bytes count as sent. */
size_t wire_receive(struct wire *wire, struct span to);
size_t wire_send(struct wire *wire, const uint8_t *bytes, size_t size);

/* Receives the batch that OpenSSL will read, in place of any other. Returns its size. */
size_t wire_fill(struct wire *wire, size_t limit);
bool wire_has_input(void);

/* Discards what is left of another wire's batch. */
void wire_begin_turn(struct wire *wire);

/* Sends what there is of this turn's flight, for the peer to work on while the keeper signs. */
void wire_send_ahead(void);

/* Sends what OpenSSL has written. Must end every turn, as all wires share one buffer. */
void wire_flush(struct wire *wire);
size_t wire_unacknowledged(const struct wire *wire);

/* Whether the other end has taken any of our bytes lately. The first call starts the clock. */
bool wire_progressing(struct wire *wire);
void wire_close(struct wire *wire);

/* handshake.c */

MUST_CHECK bool handshake_begin(struct connection *connection, const struct open_request *untrusted,
                                struct error *error);

/* Does all that must come between OpenSSL's last step and the first byte of data. */
MUST_CHECK bool handshake_finish(struct connection *connection, struct error *error);
void handshake_free(struct connection *connection);

/* failure.c */

/* Says why the last call on the connection's SSL failed. */
void describe_failure(const struct connection *connection, struct error *ret);

/* options.c */

/* Checks what the application asked for, and the socket that it gave. */
MUST_CHECK bool options_read(const struct open_request *untrusted, int socket,
                             struct handshake *handshake, struct error *error);

/* supplied.c */

MUST_CHECK bool supplied_read(const struct open_request *untrusted, struct slot *slot,
                              struct handshake *handshake, struct error *error);
void supplied_release(struct supplied *supplied);

/* Whether the program brought something to trust, beyond what to distrust. */
bool supplied_trust(const struct supplied *supplied);

/* facts.c */

#define EXPLANATION_MAX ((size_t)8192)

MUST_CHECK bool facts_publish(struct connection *connection, struct error *error);
const char *group_of(SSL *ssl); /* may be NULL */

/* The few facts of a failed handshake that was to be explained. */
void facts_publish_refusal(struct connection *connection);
void explain(struct handshake *handshake, const char *format, ...) PRINTF(2, 3);

/* debug.c */

void debug_enable(SSL *ssl);
void debug_choice(const struct connection *connection);

/* verify.c */

/* For SSL_CTX_set_cert_verify_callback(). */
int verify_peer(X509_STORE_CTX *presented, void *unused);

/* methods.c */

MUST_CHECK bool first_use_look_up(struct handshake *handshake, struct error *error);

/* Stores a new host's key, now that it has proved to hold it. */
MUST_CHECK bool first_use_commit(struct connection *connection, struct error *error);

/* revocation.c */

/* For SSL_CTX_set_tlsext_status_cb(), on a client. */
int check_staple(SSL *ssl, struct handshake *handshake);

/* tlsa.c */

/* Finds the TLSA records in the cache, or leaves the handshake awaiting them. */
MUST_CHECK bool tlsa_request(struct connection *connection, struct error *error);
void tlsa_serve_resolver(void);

/* Whether a look-up is under way. The resolver then needs a core more than a spin does. */
bool tlsa_pending(void);

/* Ends the wait with no answer. */
void tlsa_give_up(struct connection *connection);
void tlsa_forget(struct connection *connection);

/* names.c */

MUST_CHECK bool check_server_name(X509 *leaf, const struct host *host, struct error *error);

/* Finds the name of a client and, unless expected is NULL, holds it to that. */
MUST_CHECK bool check_client_name(X509 *leaf, const char *expected,
                                  char ret[static TLSSEP_MAX_NAME_SIZE], struct error *error);

MUST_CHECK bool read_common_name(const X509_NAME *subject, char ret[static TLSSEP_MAX_NAME_SIZE],
                                 struct error *error);

/* The common name, or failing that the whole subject, for a message. */
struct label {
	char text[96];
};
struct label label_of(const X509_NAME *name);

/* session.c */

void session_configure(SSL_CTX *tls);

/* Ties the session to all that it must not cross. A client also offers one that it has kept. */
MUST_CHECK bool session_bind(struct connection *connection);

/* Sends a server's ticket, which can be made while the application wakes up. */
MUST_CHECK bool session_issue(SSL *ssl);

/* The peer's certificates as it sent them, in DER. */
void put_peer_chain(struct message *message, const SSL *ssl);

/* What the full handshake proved, whether this is it or resumes it. */
struct proof {
	int64_t expires;
	unsigned methods;
	const char *peer_name;
	struct message chain;
};
MUST_CHECK bool session_proof(struct connection *connection, struct proof *ret);

/* ask.c */

extern struct keeper_state {
	uint64_t generation;
	struct ticket_key ticket_keys[2];
	tlssep_mode_t mode;
	bool hosts_matter;
} keeper_state;

/* Brings keeper_state up to date, and empties the cache if it is stale. Never inside OpenSSL. */
MUST_CHECK bool ask_state(struct error *error);

/* The host to ask about. Where the policy treats all alike, one cached answer serves for all. */
const char *ask_host(const char *host);

/* Whether that failed only because the policy has begun to tell hosts apart. */
MUST_CHECK bool ask_again(struct error *error);

/* Begins a question, in the one buffer that they share. */
struct message ask_begin(uint32_t question);

/* Keys of the cache that are no questions. */
enum { CACHED_CONTEXT = ASK_COUNT, CACHED_COVERAGE, CACHED_SUPPLIED, CACHED_TLSA };

/* The answer is valid until the next question. */
MUST_CHECK bool ask(const struct message *question, struct message *ret, struct error *error);

/* The same, for an answer that is one descriptor. Returns it, or -1. */
int ask_descriptor(const struct message *question, struct error *error);

/* Like ask(), remembering the answer until the next ask_state() that finds a change. */
MUST_CHECK bool ask_cached(const struct message *question, struct message *ret,
                           struct error *error);

void ask_log(int priority, const char *format, ...) PRINTF(2, 3);

/* Things made from answers are kept under a key, as long as those are. Takes value in any case. */
void *cache_get(const struct message *key);
MUST_CHECK bool cache_put(const struct message *key, void *value, void (*release)(void *),
                          struct error *error);

/* Counts a large value for more than one. */
void cache_charge(size_t bytes);

/* Has the cache forget a key by this time. */
void cache_limit(const struct message *key, int64_t deadline);

/* identity.c */

void own_release(struct own *own);

MUST_CHECK bool identity_check(const char *name, struct error *error);
MUST_CHECK bool identity_exists(const struct handshake *handshake, struct error *error);

/* For SSL_CTX_set_cert_cb(). */
int identity_present(SSL *ssl, void *unused);

/* For SSL_CTX_set_tlsext_status_cb(), on a server. */
int identity_send_staple(SSL *ssl, struct handshake *handshake);

/* provider.c */

/* A key with this public part, whose signatures the keeper makes. */
EVP_PKEY *provider_key(EVP_PKEY *public, uint32_t number);

/* Why the keeper last refused to sign; the reader resets its status. */
extern struct error provider_error;

#endif
