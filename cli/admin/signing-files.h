/*
 * What an identity needs beside its pair when a server does its own TLS with it: a chain that the
 * server can read, the keys of the certificates that it may still show, and a way to reload it.
 */
#ifndef ADMIN_SIGNING_FILES_H
#define ADMIN_SIGNING_FILES_H

#include "cli/admin/identity-files.h"

#include "decorator/policy/config.h"

#define CHAIN_SUFFIX ".crt"

/* Call before the installed pair is replaced by one with this certificate. */
MUST_CHECK bool keep_replaced_key(const char *name, X509 *successor, struct error *error);

/* Deletes the replaced keys whose day is over. */
MUST_CHECK bool prune_replaced_keys(const char *name, struct error *error);

/* Ends them all at once, also those that a running keeper has only in its memory. */
MUST_CHECK bool drop_replaced_keys(const char *name, struct error *error);

MUST_CHECK bool publish_chain(const char *name, const certificates *chain, struct error *error);

/* The chain, the replaced keys and the list of units, as far as they exist. */
MUST_CHECK bool delete_signing_files(const char *name, struct error *error);

bool is_unit_name(const char *name);

/* Writes the list of the systemd units that the certbot hook reloads. */
MUST_CHECK bool remember_units(const char *name, const struct strings *units, struct error *error);

#endif
