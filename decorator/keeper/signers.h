/*
 * The keeper's side of channel/signing.h. The caller itself is at the other end, so it can ask none
 * of a worker's questions, and gets no notice and no ticket key.
 */
#ifndef KEEPER_SIGNERS_H
#define KEEPER_SIGNERS_H

#include <stdbool.h>

/*
 * Takes the socket, and answers it in the pool. Such sockets do not keep the keeper running. Unless
 * the keeper has room for another descriptor, the socket is closed with that cause.
 */
void signers_adopt(int socket, bool has_room);

#endif
