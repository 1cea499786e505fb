/* The data of a tunnel in STAGE_OPEN. */
#ifndef PRELOAD_TRANSFER_H
#define PRELOAD_TRANSFER_H

#include "preload/tunnel.h"

enum {
	READ_PEEK = 1 << 0,
	READ_ONE_RECORD = 1 << 1, /* give AGAIN after a record with no data, such as a ticket */
};

/* size must be positive. A clean end is OK with no bytes. */
tlssep_status_t tunnel_read(struct tunnel *tunnel, void *data, size_t size, unsigned flags,
                            size_t *ret_size);
size_t tunnel_pending(struct tunnel *tunnel);

/* Takes all the bytes, or some if partial. After AGAIN, the next call must offer the same ones. */
tlssep_status_t tunnel_write(struct tunnel *tunnel, const void *data, size_t size, bool partial,
                             size_t *ret_size);

/* Sends close_notify. */
tlssep_status_t tunnel_shutdown(struct tunnel *tunnel);

#endif
