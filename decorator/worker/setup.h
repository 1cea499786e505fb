/* The first message on a lane: its memory, its doorbell and the application's pidfd. */
#ifndef DECORATOR_WORKER_SETUP_H
#define DECORATOR_WORKER_SETUP_H

#include "channel/util.h"

/* Checks the message, maps the board and watches the rest. It waits for the message if it must. */
void set_up_lane_or_die(void);

#endif
