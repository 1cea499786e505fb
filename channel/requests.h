/*
 * The requests that the library sends on a lane's socket, and the worker's replies. A request is a
 * header and a body. protocol.h tells how a lane is made, and what goes through its shared memory.
 */
#ifndef CHANNEL_REQUESTS_H
#define CHANNEL_REQUESTS_H

#include "channel/codec.h"

enum request {
	REQUEST_OPEN,        /* open_request, with the network socket and the notification socket */
	REQUEST_FILE,        /* file_request, with the file */
	REQUEST_FEED,        /* feed_request; the reply is a feed_reply */
	REQUEST_CHECK,       /* check_request, for no slot; the reply is only a status */
	REQUEST_RELAY,       /* relay_request, with the plain socket */
	REQUEST_SET,         /* set_request, for no slot, with the socket that wakes the set */
	REQUEST_OPEN_IN_SET, /* set_request and open_request, with the network socket alone */
	REQUEST_COUNT
};

struct request_header {
	uint32_t request; /* an enum request */
	uint32_t slot;
	uint32_t serial; /* for the reply, if there is one */
};
void code_request_header(struct codec codec, struct request_header *header);

/* The result follows this: a status, and a body if that is OK. */
struct reply_header {
	uint32_t status; /* OK. Any other begins the last words of a worker instead. */
	uint32_t serial; /* of the request, which the library may have given up on */
};
void code_reply_header(struct codec codec, struct reply_header *header);

enum supply { SUPPLY_CA, SUPPLY_CRL, SUPPLY_CERTIFICATE, SUPPLY_KEY, SUPPLY_COUNT };

/* The fields of tlssep_options_t. */
struct open_request {
	uint32_t flags;
	uint32_t handshake_timeout;
	uint64_t idle_timeout;
	uint32_t resume; /* 1 plus the slot of that connection, or 0 */
	const char *expected_name, *server_name, *alpn, *identity, *pins;
	uint32_t supplied_sizes[SUPPLY_COUNT]; /* of what lies end to end in out_data */
};
void code_open_request(struct codec codec, struct open_request *request);

struct set_request {
	uint32_t number;
};
void code_set_request(struct codec codec, struct set_request *request);

struct file_request {
	uint64_t offset, length;
};
void code_file_request(struct codec codec, struct file_request *request);

struct feed_request {
	uint32_t size; /* of the ciphertext in the slot's fed */
};
void code_feed_request(struct codec codec, struct feed_request *request);

struct feed_reply {
	uint32_t taken;
	bool unfinished;
};
void code_feed_reply(struct codec codec, struct feed_reply *reply);

struct check_request {
	const char *identity;
};
void code_check_request(struct codec codec, struct check_request *request);

struct relay_request {
	bool detached; /* The socket is one end of a pair that the library made. */
};
void code_relay_request(struct codec codec, struct relay_request *request);

#endif
