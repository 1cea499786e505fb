/* OpenSSL finds its algorithms and builds its tables at their first use. A spare does that early.
 */
#ifndef DECORATOR_BOOT_REHEARSAL_H
#define DECORATOR_BOOT_REHEARSAL_H

/*
 * Shakes hands with itself in memory, with a key that is made for this and then freed. OpenSSL
 * reseeds its random generators from the kernel in each process that is forked afterwards. A
 * failure only leaves the work to the first real handshake.
 */
void rehearse_handshake(void);

#endif
