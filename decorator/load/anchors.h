/*
 * One entry of capath: a file, a hashed directory, or the system's CAs, which have both. Anchors
 * are found by the hash of their subject, so that no handshake decodes them all.
 */
#ifndef LOAD_ANCHORS_H
#define LOAD_ANCHORS_H

#include "decorator/load/watch.h"
#include "decorator/policy/config.h"

/* Only one thread at a time may use it. */
struct anchors {
	const struct caller *caller;
	enum file_kind kind;
	const char *directory_path, *file_path; /* the same, unless these are the system's */
	struct ca_file *members; /* the files that have been needed; nothing rests on the others */
	uint64_t member_changes;

	/* If there is a directory: */
	struct stamp stamp;
	bool has_hashed_names;
	struct digest names;
};

/* Reads nothing yet. path must last as long as the result. */
struct anchors anchors_at(const struct caller *caller, const char *path);

/*
 * Takes up any change, and gives a digest that differs if any answer of anchors_find() would. A
 * directory that is unusable fails here. A file that is counts as a change here, and fails there.
 */
MUST_CHECK bool anchors_look(struct anchors *anchors, struct digest *ret, struct error *error);

/* Adds the certificates whose subject has this hash. Needs a look that succeeded. */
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
