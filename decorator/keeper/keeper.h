/*
 * The keeper owns the configuration, the files and the private keys of one caller. It has a thread
 * for each worker and one lock over all its state, which only signing runs without.
 */
#ifndef KEEPER_KEEPER_H
#define KEEPER_KEEPER_H

#include "decorator/decorator.h"
#include "decorator/policy/select.h"
#include "decorator/questions.h"
#include "decorator/x509.h"

#include <syslog.h>

#define NOT_ISOLATED \
	"the decorator runs as the caller: its setuid bit is missing or has no effect " \
	"(no_new_privs, " \
	"nosuid, a tracer or a user namespace), and the tlssep service is not running"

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

MUST_CHECK bool state_load(struct error *error);

/* Reloads if any file that we have read has changed. Looks at most twice a second. */
void state_refresh(void);

const struct config *state_config(void);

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

struct file {
	const char *path;
	char *data; /* with a NUL after it */
	size_t size;
};

#define AUTO_FILE __attribute__((cleanup(file_wipe))) struct file
void file_wipe(struct file *file);

/*
 * Opens a file or directory that no one else could have changed, and watches it from then on.
 * On failure, errno is ENOENT only if it is truly absent.
 */
int file_open(const char *path, enum file_kind kind, struct error *error);
MUST_CHECK bool file_read(const char *path, enum file_kind kind, struct file *ret,
                          struct error *error);

/* Whether a watched file has changed. If so, all are forgotten until they are opened again. */
bool files_changed(void);

/* pem.c */

/* At least one certificate, or NULL. */
certificates *decode_certificates(const struct file *file, struct error *error);
EVP_PKEY *decode_key(const struct file *file, struct error *error);

/* anchors.c */

/* The number by which workers know one entry of capath. */
MUST_CHECK bool anchors_source(const char *path, uint32_t *ret, struct error *error);
MUST_CHECK bool anchors_put(struct message *answer, uint32_t number, uint32_t hash,
                            struct error *error);
void anchors_forget(void);

/* keys.c */

/* A private key with its chain. Its number is never used again. */
struct key {
	uint32_t number;
	enum role role;
	EVP_PKEY *private;
	certificates *chain; /* the leaf first */
};

/* Loads an identity if the caller may use it. If strict, it must be within its dates. */
const struct key *keys_load(const struct keyring *keyring, const struct identity *identity,
                            enum role role, bool strict, struct error *error);

/* A key that has been loaded, and is still granted. */
const struct key *keys_find(uint32_t number, struct error *error);

/* Wipes the keys that this configuration no longer grants, and replaced ones past their time. */
void keys_review(const struct config *config);
void keys_expire(void);

/* identity.c */

/* Reads a certificate and a key and checks that they belong together. */
MUST_CHECK bool identity_read(const struct identity *identity, struct key *ret,
                              struct error *error);
MUST_CHECK bool identity_current(const struct identity *identity, const struct key *key,
                                 struct error *error);

/* grant.c */

MUST_CHECK bool granted(const struct keyring *keyring);

/* sign.c */

/* Whether a message is one that a TLS handshake has this role sign, and could be nothing else. */
MUST_CHECK bool is_handshake_message(enum role role, const uint8_t *untrusted, size_t size);

MUST_CHECK bool sign(EVP_PKEY *key, const char *digest, bool pss, struct message message,
                     struct message *answer, struct error *error);

/* log.c */

void log_line(int priority, const char *format, ...) PRINTF(2, 3);

#endif
