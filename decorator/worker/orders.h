/* The worker's side of status/messages.h: listing its connections, and cutting them. */
#ifndef WORKER_ORDERS_H
#define WORKER_ORDERS_H

#include "channel/message.h"

/* Answers on the socket, and never waits for it. */
void orders_serve(struct message untrusted, int socket);

#endif
