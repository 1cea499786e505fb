/* The program's transport: its socket, or its own functions. */
#ifndef PRELOAD_GNUTLS_TRANSPORT_H
#define PRELOAD_GNUTLS_TRANSPORT_H

#include "preload/gnutls/objects.h"

/* Its owner is the session. When one of GnuTLS's time limits runs out, errno is ETIME. */
extern const struct transport session_transport;

/* The socket, or -1 if the program has its own functions. */
int transport_socket(const struct session *session);

#endif
