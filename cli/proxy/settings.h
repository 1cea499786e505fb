/* What the command line of tlssep serve or tlssep connect has asked for. */
#ifndef PROXY_SETTINGS_H
#define PROXY_SETTINGS_H

#include "cli/cli.h"
#include "cli/proxy/allow.h"
#include "cli/proxy/handover.h"
#include "cli/proxy/route.h"

/* In milliseconds. */
#define DEFAULT_TIMEOUT 30000
#define DEFAULT_GRACE 10000

struct settings {
	tlssep_context_options_t context;
	tlssep_options_t tls; /* with TLSSEP_SERVER it faces the listener, and else the target */
	const char *listen;
	struct route *routes;
	int grace; /* 0: the default */

	/* For serve. */
	char **command; /* in place of routes */
	unsigned max_commands;
	struct allowed_names names;
	enum proxy_protocol proxy_protocol;

	/* For connect. */
	struct allowed_users users;
};

/* clang-format off */
#define SHARED_OPTIONS \
	{ "alpn", required_argument, NULL, 'a' }, \
	{ "grace", required_argument, NULL, 'g' }, \
	{ "identity", required_argument, NULL, 'i' }, \
	{ "idle-timeout", required_argument, NULL, 'I' }, \
	{ "lanes", required_argument, NULL, 'l' }, \
	{ "profile", required_argument, NULL, 'p' }, \
	{ "timeout", required_argument, NULL, 't' }, \
	{ "help", no_argument, NULL, 'h' }
/* clang-format on */

/* Calls take for each option on the command line, until it fails. */
typedef bool option_taker(int option, struct settings *settings, struct error *error);
MUST_CHECK bool take_options(int argc, char **argv, const struct option *known, option_taker *take,
                             struct settings *settings, struct error *error);

/* These take the option's value from optarg. */
MUST_CHECK bool take_shared_option(int option, struct settings *settings, struct error *error);
MUST_CHECK bool take_count(const char *option, unsigned most, unsigned *ret, struct error *error);

/* The limit on a handshake, and on reaching a target. */
int settings_timeout(const struct settings *settings);

#endif
