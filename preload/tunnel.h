/*
 * One connection, whichever library the program thinks it is using. The program keeps its own
 * transport, and we carry ciphertext between that and the decorator from inside its calls. They
 * block if the transport does.
 *
 * Results are the library's. AGAIN comes with errno EAGAIN or EINTR and with wants_write. NETWORK
 * is a failure of the transport, with its errno. One thread may read while another writes.
 */
#ifndef PRELOAD_TUNNEL_H
#define PRELOAD_TUNNEL_H

#include "preload/preload.h"

#include <pthread.h>

struct adapter {
	/* Like read(2) and write(2). */
	ssize_t (*pull)(void *owner, void *data, size_t size);
	ssize_t (*push)(void *owner, const void *data, size_t size);
	/* The program's own checks, on a server that the policy has accepted. */
	tlssep_status_t (*approve)(void *owner);
};

/* Protocols joined by commas. */
struct alpn {
	char text[TLSSEP_MAX_NAME_SIZE];
};

enum stage { STAGE_NEW, STAGE_SHAKING, STAGE_APPROVED, STAGE_OPEN, STAGE_FAILED };

struct tunnel {
	const struct adapter *adapter;
	void *owner;
	enum stage stage;
	tlssep_status_t failure; /* in STAGE_FAILED */
	tlssep_desc_t desc;
	pid_t process; /* that made desc */
	_Atomic bool wants_write, complained;

	/* Known from the approval on. */
	bool tls13, resumed;
	char suite[TLSSEP_MAX_NAME_SIZE], protocol[TLSSEP_MAX_NAME_SIZE];
	uint8_t *chain; /* DER certificates end to end, the leaf first */
	size_t chain_size;

	/* The reader's. */
	uint8_t *in;
	size_t in_size, in_whole; /* in all, and in complete records */
	int untold_errno; /* came behind whole records; a socket reports a reset only once */
	bool unfinished, ended;

	/* The writer's. */
	size_t accepted; /* plaintext that is on its way, though the program was told AGAIN */
	bool shut;

	/* Held for a whole write, or the reader could block on sending it, and stop reading. */
	pthread_mutex_t push_lock;
	pthread_mutex_t feed_lock; /* guards the rest; never held while the transport is used */
	uint8_t *out;
	size_t out_at, out_size;
};

enum {
	READ_PEEK = 1 << 0,
	READ_ONE_RECORD = 1 << 1, /* AGAIN after a record with no data, such as a ticket */
};

/* False if the protocol cannot be expressed, or does not fit. */
MUST_CHECK bool alpn_add(struct alpn *alpn, const uint8_t *protocol, size_t size);

void tunnel_init(struct tunnel *tunnel, const struct adapter *adapter, void *owner);
void tunnel_done(struct tunnel *tunnel);

/*
 * Either ends STAGE_NEW; tunnel_handshake() tells how it went. In options, expected_name and
 * server_name are what the program gave, or NULL. fd is the transport's socket if known, or -1.
 */
void tunnel_start(struct tunnel *tunnel, tlssep_options_t options, int fd);
void tunnel_refuse(struct tunnel *tunnel, const char *unsupported);

tlssep_status_t tunnel_handshake(struct tunnel *tunnel);

/* For approve(): says that the program has ruled the suite out, and gives the status for that. */
tlssep_status_t tunnel_reject_suite(const struct tunnel *tunnel);

/* The rest need STAGE_OPEN. A clean end is OK with no bytes. */
tlssep_status_t tunnel_read(struct tunnel *tunnel, void *data, size_t size, unsigned flags,
                            size_t *ret_size);
size_t tunnel_pending(struct tunnel *tunnel);

/* Takes all the bytes, or some if partial. After AGAIN, the next call must offer the same ones. */
tlssep_status_t tunnel_write(struct tunnel *tunnel, const void *data, size_t size, bool partial,
                             size_t *ret_size);

/* Sends close_notify. */
tlssep_status_t tunnel_shutdown(struct tunnel *tunnel);

#endif
