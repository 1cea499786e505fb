/*
 * One connection, whichever library the program thinks it is using. The program keeps its own
 * transport, and we carry ciphertext between that and the decorator from inside its calls. They
 * block if the transport does, and their results are as in pump.h. One thread may read while
 * another writes.
 */
#ifndef PRELOAD_TUNNEL_H
#define PRELOAD_TUNNEL_H

#include "preload/guard/attempt.h"
#include "preload/pump.h"

#define CHANNEL_BINDING_SIZE 32

/* Makes the program's own checks, on a server that the policy has accepted. */
typedef tlssep_status_t approve_function(void *owner);

struct tunnel_request {
	const struct transport *transport;
	approve_function *approve;
	void *owner;              /* the argument of those two */
	tlssep_options_t options; /* expected_name and server_name are the program's, or NULL */
	int socket;               /* beneath the transport if known, or -1 */
	bool drops_empty_writes;  /* the transport may do so */
	uintptr_t token;          /* from the session that the program wants to resume, or 0 */
};

enum stage { STAGE_NEW, STAGE_SHAKING, STAGE_APPROVED, STAGE_OPEN, STAGE_FAILED };

struct tunnel {
	uintptr_t number; /* unique in this process; first, as its key in a table */
	/*
	 * What the program gets in place of a saved session: the number of this tunnel, or of the
	 * one whose session it continues.
	 */
	uintptr_t token;

	approve_function *approve;
	struct pump pump;
	enum stage stage;
	tlssep_status_t failure; /* in STAGE_FAILED */
	pid_t process;           /* that started the connection */
	int socket;              /* beneath the transport, or -1 if we do not know it */
	char target[TARGET_SIZE];
	struct attempt attempt;
	char *doubt; /* see tunnel_doubt() */
	_Atomic bool carried_data;

	/* These are known from the approval on. */
	bool tls13, resumed;
	char suite[TLSSEP_MAX_NAME_SIZE], group[TLSSEP_MAX_NAME_SIZE];
	char protocol[TLSSEP_MAX_NAME_SIZE];
	uint8_t *chain; /* DER certificates end to end, the leaf first */
	size_t chain_size;
	bool has_binding; /* TLS 1.2 has a channel binding only with the extended master secret */
	uint8_t binding[CHANNEL_BINDING_SIZE];

	/* Held for a whole write, so that the reader never blocks in sending it. */
	pthread_mutex_t push_lock;
	size_t accepted; /* plaintext that is on its way, though the program was told AGAIN */
	bool shut;
};

void tunnel_init(struct tunnel *tunnel);
void tunnel_done(struct tunnel *tunnel);

/*
 * Either ends STAGE_NEW, and tunnel_handshake() tells how it went. A refusal uses the request only
 * to learn the server, and its transport may be NULL.
 */
void tunnel_start(struct tunnel *tunnel, const struct tunnel_request *request);
void tunnel_refuse(struct tunnel *tunnel, const struct tunnel_request *request,
                   const char *unsupported);

tlssep_status_t tunnel_handshake(struct tunnel *tunnel);

/* For approve(). Each prints why the program has refused the server, and gives the status. */
tlssep_status_t tunnel_reject_suite(const struct tunnel *tunnel);
tlssep_status_t tunnel_reject_server(struct tunnel *tunnel, const char *reason);

/*
 * Notes that the program has been told of a failed check, which it is free to ignore. If it drops
 * the connection before any data has moved, we print the reason.
 */
void tunnel_doubt(struct tunnel *tunnel, const char *reason);

/* Writes key material for RFC 9266's label. For any other request, prints a line and fails. */
MUST_CHECK bool tunnel_export(const struct tunnel *tunnel, const char *label, size_t label_size,
                              bool has_context, size_t context_size, void *out, size_t size);

#endif
