/* The line that the setting log_peers asks for. */
#ifndef WORKER_TLS_ADMISSION_H
#define WORKER_TLS_ADMISSION_H

#include "decorator/worker/tls/tls.h"

/* In the task of a handshake that has succeeded. peer_name may be NULL. */
MUST_CHECK bool admission_log(const struct tls *tls, const char *peer_name, struct error *error);

#endif
