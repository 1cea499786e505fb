/*
 * One entry of capath: a file, a hashed directory, or the system's CAs, which have both. Anchors
 * are found by the hash of their subject, so that no handshake decodes them all.
 */
#ifndef LOAD_ANCHORS_H
#define LOAD_ANCHORS_H

#include "decorator/load/watch.h"
#include "decorator/policy/config.h"

/* Only one thread at a time may use it. */
struct anchors;

/* path must last as long as the result. NULL if memory has run out. */
struct anchors *anchors_new(const struct caller *caller, const char *path);
void anchors_free(struct anchors *anchors);
typedef struct anchors anchors_s;
DEFINE_AUTO(anchors_s, anchors_free)

/*
 * Takes up any change, and gives a digest that differs if any answer of anchors_find() would. A
 * file that is unusable counts as a change here, and is a failure there.
 */
MUST_CHECK bool anchors_look(struct anchors *anchors, struct digest *ret, struct error *error);

/* Adds the certificates whose subject has this hash, as put_certificate() does. Needs a look first.
 */
MUST_CHECK bool anchors_find(struct anchors *anchors, uint32_t hash, struct message *answer,
                             struct error *error);

/* Whether a directory's entry is named as by "openssl rehash". */
int is_hashed_name(const struct dirent *entry);

/* Whether the file of DNSSEC trust anchors can be read, and holds one. */
MUST_CHECK bool check_dnssec_anchors(const struct caller *caller, const char *path,
                                     struct error *error);

/* Whether a zone file has a DNSSEC anchor outside its comments. Cuts the text up. */
MUST_CHECK bool has_trust_anchor(char *zone);

#endif
