/*
 * The near end of the connection: an honest application that never blocks. It keeps the rules of
 * channel/protocol.h by itself, as libtlssep cannot be linked into one program with the worker.
 * Once it has handed the connection over, the same calls act on the plain socket.
 */
#ifndef FUZZ_CONNECTION_APPLICATION_H
#define FUZZ_CONNECTION_APPLICATION_H

#include "stream.h"

enum use { USE_RINGS, USE_FEED, USE_RELAY, USE_DETACH, USES };

extern struct tally application;

/* Makes the lane, and puts the worker's end on CONTEXT_FD. */
void application_prepare(void);

/* Asks for a server's handshake on the socket, which it takes. */
void application_begin(enum use use, int network);
void application_end(void);

bool application_is_established(void);
bool application_has_handed_over(void);

/* Each does nothing where the library would refuse, or would give TLSSEP_STATUS_AGAIN. */
void application_write(size_t size);
void application_send_file(size_t size);
bool application_read(size_t size); /* Returns whether it got any byte. */
void application_shut_down(void);
void application_close(uint32_t timeout);
void application_exit(void);
void application_hand_over(void); /* for USE_RELAY and USE_DETACH */

/* For USE_FEED: brings the peer's queued bytes, unless the last feed still awaits its reply. */
void application_feed(void);

/* Takes that reply if it has come. Returns whether the worker took any byte. */
bool application_take_reply(void);

/* For when the worker has nothing to do: no wake-up is lost, and no result has changed. */
void application_check_at_rest(void);

#endif
