/* From what the program has set on its session to a tunnel. */
#ifndef PRELOAD_GNUTLS_START_H
#define PRELOAD_GNUTLS_START_H

#include "preload/gnutls/objects.h"

void session_start(struct session *session);

#endif
