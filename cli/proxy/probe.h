/* Telling a client from a load balancer's probe, which connects and leaves without a word. */
#ifndef PROXY_PROBE_H
#define PROXY_PROBE_H

#include <stdbool.h>

enum input { INPUT_NOT_YET, INPUT_WAITING, INPUT_ENDED, INPUT_RESET };

/* What a read would find. Takes no data, and never waits. */
enum input peek_at(int client);

/* Whether this is a TCP socket on which no data has ever arrived, read or unread. */
bool never_spoke(int client);

#endif
