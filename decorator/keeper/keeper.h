/*
 * The keeper owns the configuration, the files and the private keys of one caller. It has a thread
 * for each worker and one lock over all its state, which only signing and the pin store
 * run without.
 */
#ifndef KEEPER_KEEPER_H
#define KEEPER_KEEPER_H

#include "decorator/decorator.h"
#include "decorator/pki/pem.h"
#include "decorator/policy/select.h"
#include "decorator/rpc/questions.h"

#include <syslog.h>

#define NOT_ISOLATED \
	"the decorator runs as the caller: its setuid bit is missing or has no effect " \
	"(no_new_privs, " \
	"nosuid, a tracer or a user namespace), and the tlssep service is not running"

#define ROOT_ANCHORS "/usr/share/dns/root.key"

/* Fixed once the greeting has been answered. */
struct served {
	struct caller caller;
	const char *program; /* as the caller tells it, or NULL */
	const char *profile; /* may be NULL */
};
extern struct served served;

/* answers.c */

/* Answers one worker until it goes away or breaks the rules. */
void answer_worker(int socket);

/* state.c */

/* The whole policy. To try one out, give a file in place of the main one, or of a drop-in. */
struct config *state_read(const struct file *main_file, const struct file *drop_in,
                          struct error *error);

MUST_CHECK bool state_load(struct error *error);

/* Reloads if any file that we have read has changed. Looks at most twice a second. */
void state_refresh(void);

const struct config *state_config(void);

/* Whether the policy, as it is now, serves this caller at all. */
MUST_CHECK bool state_serves(struct error *error);

/* Counts changes. Sessions, and all that a worker caches, belong to one generation. */
uint64_t state_generation(void);

/* The stanza for a client that expects host or, given NULL, for a server. */
const struct stanza *state_stanza(const char *host, struct error *error);

/* files.c */

enum file_kind {
	FILE_POLICY, /* the configuration and CAs: root's */
	FILE_PUBLIC, /* our certificates: root's or our own */
	FILE_SECRET, /* the same, and not readable by everyone */
	FILE_SYSTEM, /* the distribution's CAs, which it looks after */
};

/*
 * Opens a file or directory that no one else could have changed, and watches it from then on.
 * On failure, errno is ENOENT only if it is truly absent.
 */
int file_open(const char *path, enum file_kind kind, struct error *error);
MUST_CHECK bool file_read(const char *path, enum file_kind kind, struct file *ret,
                          struct error *error);

/* The check alone, which needs no lock. */
MUST_CHECK bool check_path(const char *path, enum file_kind kind, struct error *error);
int compare_paths(const void *a, const void *b);

/* Whether a watched file has changed. If so, all are forgotten until they are opened again. */
bool files_changed(void);

/* sources.c */

/* The number by which workers know a file or directory that the policy names, and back. */
MUST_CHECK bool source_number(const char *path, uint32_t *ret, struct error *error);
const char *source_path(uint32_t number, struct error *error);

MUST_CHECK bool source_anchors(struct message *answer, uint32_t number, uint32_t hash,
                               struct error *error);
MUST_CHECK bool source_crls(struct message *answer, uint32_t number, uint32_t offset,
                            struct error *error);
void sources_forget(void);

/* Whether a zone file has a DNSSEC anchor outside its comments. Cuts the text up. */
MUST_CHECK bool has_trust_anchor(char *zone);

/* store.c: first-use keys, in the format that docs/trust.md fixes */

#define STORE_PREFIX "pins-" /* of each caller's directory */

struct stored {
	char host[TLSSEP_MAX_NAME_SIZE];
	unsigned port;
	struct pin pin; /* empty if the host is unknown */
	int64_t since;
};

struct entry_name {
	char text[65];
};
struct entry_name store_entry_name(const char *host, unsigned port);

/* Fixes the state directory for good, and returns it. */
const char *store_prepare(const struct config *config);

/* Opens our caller's directory of entries, and makes it if asked to. ENOENT: it has none. */
int store_open(bool make, struct error *error);
MUST_CHECK bool store_read(int directory, const char *name, struct stored *ret,
                           struct error *error);

/* Finds the entry for ret->host and ret->port. If there is none and pin is not NULL, adds it. */
MUST_CHECK bool store_settle(const char *pin, struct stored *ret, bool *ret_added,
                             struct error *error);

/* keys.c */

/* A private key with its chain. Its number is never used again. */
struct key {
	uint32_t number;
	enum role role;
	EVP_PKEY *private;
	bool in_hardware;
	certificates *chain; /* the leaf first */
};

/* Loads an identity if the caller may use it. If strict, it must be within its dates. */
const struct key *keys_load(const struct keyring *keyring, const struct identity *identity,
                            enum role role, bool strict, struct error *error);

/* A key that has been loaded, and is still granted. */
const struct key *keys_find(uint32_t number, struct error *error);

/* Wipes the keys that this configuration no longer grants. */
void keys_review(const struct config *config);

/* Wipes replaced keys past their time. Returns whether a renewal that was put off is now due. */
bool keys_expire(void);

/* identity.c */

/* Reads a certificate and a key that belong together. Needs identity_free(), on failure too. */
MUST_CHECK bool identity_read(const struct identity *identity, struct key *ret,
                              struct error *error);
MUST_CHECK bool identity_current(const struct identity *identity, const struct key *key,
                                 struct error *error);
void identity_free(struct key *key);
MUST_CHECK bool identity_staple(const char *path, const struct key *key, struct file *ret,
                                int64_t *ret_expires, struct error *error);

/* hardware.c */

/* Names the providers' configuration, which is read when the first key needs it. */
void hardware_prepare(const struct config *config);
EVP_PKEY *hardware_open(const struct identity *identity, struct error *error);

/* Bracket each use of a key, which may be in software. Entering gives the key's library. */
OSSL_LIB_CTX *hardware_enter(const struct key *key);
void hardware_leave(const struct key *key);

/* grant.c */

MUST_CHECK bool parse_id(const char *text, id_t *ret);

/* Takes a name or a number. Afterwards errno is 0, unless the name could not be looked up. */
MUST_CHECK bool is_caller(const char *user);
MUST_CHECK bool granted(const struct keyring *keyring);

/* sign.c */

/* Whether a message is one that a TLS handshake has this role sign, and could be nothing else. */
MUST_CHECK bool is_handshake_message(enum role role, const uint8_t *untrusted, size_t size);

MUST_CHECK bool sign(const struct key *key, const char *digest, bool pss, struct message message,
                     struct message *answer, struct error *error);

/* log.c */

/* Makes the socket while the caller cannot yet have used up our descriptors. */
void log_prepare(void);
void log_forbidden_calls(void);
void log_line(int priority, const char *format, ...) PRINTF(2, 3);

#endif
