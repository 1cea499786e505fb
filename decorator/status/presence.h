/* A keeper's socket in its user's directory, and the saving of its counts to the ledgers there. */
#ifndef STATUS_PRESENCE_H
#define STATUS_PRESENCE_H

#include "decorator/status/place.h"

/* Gives a datagram socket for requests, or -1. Afterwards, the other calls do their work. */
int presence_begin(const struct caller *caller, const char *program, const char *profile,
                   struct error *error);

/* The directory, or an empty string. */
const char *presence_directory(void);

/* Adds to the ledgers what has been counted since the last time. A failure only puts that off. */
void presence_save(void);

/* Call this once a second. */
void presence_tick(void);

/* Saves, and then removes the socket. */
void presence_end(void);

#endif
