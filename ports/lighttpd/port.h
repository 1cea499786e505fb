/* SPDX-License-Identifier: ISC */
#ifndef TLSSEP_PORT_H
#define TLSSEP_PORT_H

#include "first.h"

#include "base.h"
#include "log.h"

#include <stdbool.h>
#include <tlssep.h>

#define LOG(errh, ...) log_error(errh, __FILE__, __LINE__, "tlssep: " __VA_ARGS__)

/* Our index in the plugin_ctx of connections and requests. */
extern int module_slot;

/* transport.c: a connection's bytes */

bool transport_open(connection *con, tlssep_context_t *context, const tlssep_options_t *options);
/* Never waits: the decorator sends what is left. Harmless if there is no transport. */
void transport_close(connection *con);
/* NULL on a plain connection, and after transport_close(). */
tlssep_desc_t *transport_desc(const connection *con);
/* Tells the core if the client has left while it was not reading. */
void transport_notice_end(connection *con);
/* Tells the core if the decorator is still sending. Call it each second. */
void transport_notice_progress(connection *con);

/* variables.c: facts for CGI, logs and other modules */

/* The value of a fact that is text, or NULL. It lasts until the next call. */
const char *text_fact(tlssep_desc_t *desc, tlssep_info_t fact);
bool has_client_certificate(tlssep_desc_t *desc);
void set_variables(request_st *r, tlssep_desc_t *desc, bool remote_user);

#endif
