/* The administrator's policy as data. Nothing in policy/ makes a system call. */
#ifndef POLICY_CONFIG_H
#define POLICY_CONFIG_H

#include "channel/error.h"
#include "decorator/policy/vote.h"

#define CONFIG_MAX_ENTRIES 100000 /* stanzas, or items in one list */
#define DEFAULT_STALL_TIMEOUT 900
#define DEFAULT_LOG_SOCKET "/dev/log"
#define LOG_OFF "/dev/null" /* as the log_socket */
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
	const char *policy_file;        /* the one that names it */
	bool signing;                   /* whether it signs for the caller's own TLS */
};

/* The privkeypath of such a key is a URI. */
static inline bool is_in_hardware(const struct identity *identity)
{
	return identity->privkeypath[0] != '/';
}

/* The file that holds a key's PIN, which is the policy's own if the URI gives one. Or NULL. */
const char *file_with_pin(const struct identity *identity);

/* The file that holds a key, which a URI may name too. NULL if the key is in a device. */
const char *file_with_key(const struct identity *identity);

/* A name or a host by which an identity is chosen. */
struct label {
	const char *text;
	const struct identity *identity;
};

/* Sorted by text, and then in the order of the file. */
struct labels {
	struct label *item;
	size_t count;
};

/* One level's identities for one role, and who may use them. */
struct keyring {
	struct identity *item;
	size_t count;
	struct labels hosts, names; /* The default identities have the name "". */
	struct strings users, groups;
	const char *profile; /* of the stanza that names them */
};

/* A stanza with all that it inherits filled in, or the top level. */
struct stanza {
	struct place place;
	const char *path, *profile, *host, *user;
	bool in_drop_in;
	const struct error *fault; /* If this is set, nothing below is. */
	struct quorum quorum;
	struct strings pins, capath, client_capath, crlpath, client_crlpath;
	const char *root_becomes; /* may be NULL */
	bool require_client_cert, debug, log_peers, exempt_from_run;
	unsigned stall_timeout; /* in seconds */
	unsigned min_version;   /* as on the wire */
	struct strings ciphers, key_exchange;
	struct keyring keyring[ROLE_COUNT];
};

/* What only the top level says. */
struct globals {
	bool require_isolation;
	const char *log_socket, *dane_anchors;
	const char *state_directory, *provider_config; /* may be NULL */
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

/* False if the stanza only inherits its keys for this role. */
static inline bool has_own_keyring(const struct config *config, const struct stanza *stanza,
                                   enum role role)
{
	return stanza == &config->top ||
	       stanza->keyring[role].item != config->top.keyring[role].item;
}

/* The policy that holds when there is no file. */
struct config *config_new(void);
void config_free(struct config *config);
typedef struct config config_s;
DEFINE_AUTO(config_s, config_free)

/*
 * Adds one file's text: first the main file, then each drop-in. After the main file has failed, the
 * config is of no use; a drop-in that fails adds nothing. A faulty stanza in a drop-in is no
 * failure as long as its selectors are sound: it is kept, and marked.
 */
MUST_CHECK bool config_add(struct config *config, const char *file, const char *text, size_t size,
                           bool drop_in, struct error *error);

/*
 * Sorts the stanzas, and looks for two with the same selectors. Both are marked as faulty, unless
 * both are in the main file, which is a failure.
 */
MUST_CHECK bool config_finish(struct config *config, struct error *error);

#define fail_at(error, place, format, ...) \
	fail(error, TLSSEP_STATUS_CONFIG, "%s:%u: " format, (place).file, (place).line, \
	     ##__VA_ARGS__)

/* Leaves a stanza only its selectors and this fault. If memory runs out, *fault says so. */
MUST_CHECK bool config_mark_faulty(struct config *config, struct stanza *stanza,
                                   struct error *fault);

#endif
