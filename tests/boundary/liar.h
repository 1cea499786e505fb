/*
 * An application that goes behind the library's back. It shares its spawner and keeper with an
 * honest one, whose connections must never notice.
 */
#ifndef BOUNDARY_LIAR_H
#define BOUNDARY_LIAR_H

#include "internal.h"

#include "lib/internal.h"

#define LIAR_TEST(function) cmocka_unit_test_setup_teardown(function, liar_setup, liar_teardown)

int liar_setup(void **state);
int liar_teardown(void **state);

struct liar {
	tlssep_context_t context;
	struct lane *lane;
	tlssep_desc_t desc, peer; /* the peer is the honest application's */
};

/* Gives it a lane of its own, with a worker. */
void liar_begin(struct liar *liar);

/* Connects desc, in slot 0 and non-blocking, to peer. */
void liar_connect(struct liar *liar);

/* Closes everything, which must not hang, and has the honest application talk. */
void liar_end(struct liar *liar);

/* Like message_send(), for up to 16 descriptors. Does not mind a worker that has gone. */
void send_packet(int socket, const struct message *message, const int *fds, size_t count);

/* The decorator said this and hung up. One that crashed would have said nothing. */
void assert_last_words(int socket, const char *words);

/* The worker still answers, or has ended the lane in so many words. Tells whether it answers. */
bool survives_or_objects(const struct liar *liar);

#endif
