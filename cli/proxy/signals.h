/* Signals, and the time limits that hold even while the command is stuck in a call. */
#ifndef PROXY_SIGNALS_H
#define PROXY_SIGNALS_H

#include "channel/util.h"
#include "cli/cli.h"

/* Prints the line and exits in so many milliseconds, in place of any earlier plan. -1: never. */
void exit_after(int timeout, enum exit_code code, const char *line);

/*
 * From now on SIGTERM and SIGINT end the command, and SIGHUP and SIGUSR1 do nothing. Gives a
 * descriptor for the loop to wait on, or -1 with errno set.
 */
int signals_catch(void);

/* From now on the first SIGTERM or SIGINT only asks for a stop, which may take this long. */
void signals_allow_grace(int grace);
bool stop_was_asked(void);

/* Makes that descriptor readable, as a signal does. Any thread may call it. */
void wake_loop(void);
void clear_wake_ups(void);

#endif
