/* SPDX-License-Identifier: ISC */
#ifndef TLSSEP_PORT_H
#define TLSSEP_PORT_H

#include "first.h"

#include "base.h"
#include "fdevent.h"
#include "log.h"

#include <stdbool.h>
#include <sys/queue.h>
#include <tlssep.h>

#define LOG(errh, ...) log_error(errh, __FILE__, __LINE__, "tlssep: " __VA_ARGS__)

/* Our index in the plugin_ctx of connections and requests. */
extern int module_slot;

/* events.c: the set, as the core's events */

/* It is the set_data of a connection, and its node takes the place of con->fdn. */
struct watch {
	fdnode node; /* comes first, so that the watch can be found from it */
	LIST_ENTRY(watch) link;
	int ready; /* FDEVENT_IN and FDEVENT_OUT */
	bool is_due;
};

/* The set of this process, which the first call makes. After a failure, logs it and gives NULL. */
tlssep_set_t *events_start(server *srv);
void events_stop(void);
/* The watch's events go to the handler of the given node. */
void watch_begin(struct watch *watch, const fdnode *like);
/* Call it after TLSSEP_STATUS_AGAIN. The set will tell when that changes. */
void watch_not_ready(struct watch *watch, int event);
void watch_end(struct watch *watch);

/* transport.c: a connection's bytes */

bool transport_open(connection *con, tlssep_context_t *context, tlssep_options_t *options);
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
