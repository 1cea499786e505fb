/* Lines to syslog, from any thread. */
#ifndef KEEPER_LOG_H
#define KEEPER_LOG_H

#include "decorator/load/match.h"

#include <syslog.h>

/* Makes the socket while the caller cannot yet have used up our descriptors. */
void log_prepare(const struct caller *caller, const struct program *program);

/* Until this has been called, lines go nowhere. */
void log_use_socket(const char *path);

void log_line(int priority, const char *format, ...) PRINTF(2, 3);

/* Has no limit on its rate. It waits a moment for a syslog that is behind, unless that has stalled.
 */
void log_admission(const char *text);

/* Takes a socket of the caller's, which gets the lines for which there is no syslog. */
void log_fall_back_on(int socket);

#endif
