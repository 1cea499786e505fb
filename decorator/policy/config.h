/* The administrator's policy as data. Nothing in policy/ makes a system call. */
#ifndef POLICY_CONFIG_H
#define POLICY_CONFIG_H

#include "channel/error.h"
#include "decorator/policy/vote.h"

#define CONFIG_MAX_ENTRIES 100000 /* stanzas, or items in one list */
#define DEFAULT_STALL_TIMEOUT 900
#define SYSTEM_TRUST "system"
#define BOM "\xef\xbb\xbf"

enum role { ROLE_CLIENT, ROLE_SERVER, ROLE_COUNT };

struct place {
	const char *file;
	unsigned line;
};

struct strings {
	const char **item;
	size_t count;
	struct place place;
};

struct identity {
	const char *name; /* may be NULL */
	struct strings hosts;
	const char *certpath, *privkeypath;
	const char *ocsppath, *pinpath; /* may be NULL */
};

/* One level's identities for one role, and who may use them. */
struct keyring {
	struct identity *item;
	size_t count;
	struct strings users, groups;
	const char *profile; /* of the stanza that names them */
};

/* A stanza with all that it inherits filled in, or the top level. */
struct stanza {
	struct place place;
	const char *path, *profile, *host, *user;
	struct quorum quorum;
	struct strings pins, capath, client_capath, crlpath, client_crlpath;
	bool require_client_cert, debug, exempt_from_run;
	unsigned stall_timeout; /* in seconds */
	unsigned min_version;   /* as on the wire */
	struct strings ciphers, key_exchange;
	struct keyring keyring[ROLE_COUNT];
};

/* What only the top level says. */
struct globals {
	bool require_isolation;
	const char *log_socket;
	const char *state_directory, *dane_anchors, *provider_config; /* may be NULL */
	struct strings dane_resolvers, devices;
};

struct config {
	struct stanza top;
	struct stanza *stanzas;
	size_t stanza_count;
	struct globals globals;
	struct allocation *allocations;
};

/* The top level, and then each stanza: index runs from 0 to stanza_count inclusive. */
static inline const struct stanza *config_level(const struct config *config, size_t index)
{
	return index ? &config->stanzas[index - 1] : &config->top;
}

/* The policy that holds when there is no file. */
struct config *config_new(void);
void config_free(struct config *config);
typedef struct config config_s;
DEFINE_AUTO(config_s, config_free)

/* Adds one file's text: first the main file, then each drop-in. A failure spoils the config. */
MUST_CHECK bool config_add(struct config *config, const char *file, const char *text, size_t size,
                           bool drop_in, struct error *error);

/* Checks what spans the files. */
MUST_CHECK bool config_finish(struct config *config, struct error *error);

#define fail_at(error, place, format, ...) \
	fail(error, TLSSEP_STATUS_CONFIG, "%s:%u: " format, (place).file, (place).line, \
	     ##__VA_ARGS__)

/*
 * Returns a copy of the text that every version of libconfig reads alike and as it was meant, or
 * NULL where one of them would misread it in silence.
 */
char *config_prepare(const char *file, const char *text, size_t size, struct error *error);

#endif
