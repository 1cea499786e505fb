/* Reads what a client writes to an HTTP or SOCKS proxy, to learn which server it asks for. */
#ifndef PRELOAD_GUARD_PROXY_H
#define PRELOAD_GUARD_PROXY_H

#include "preload/guard/endpoint.h"

/* Whether the bytes begin with an HTTP CONNECT line, and for which server. */
MUST_CHECK bool proxy_http_request(const uint8_t *data, size_t size, struct endpoint *ret);

/* Whether the bytes begin with a request to connect in SOCKS 4, 4a or 5, and to which server. */
MUST_CHECK bool proxy_socks_request(const uint8_t *data, size_t size, struct endpoint *ret);

/* Whether the bytes are the list of login methods with which SOCKS 5 begins. */
bool proxy_socks_greeting(const uint8_t *data, size_t size);

#endif
