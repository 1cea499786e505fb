/* The value of one setting, and the memory that holds it. */
#ifndef POLICY_VALUES_H
#define POLICY_VALUES_H

#include "decorator/policy/config.h"

#include <libconfig.h>
#include <stdalign.h>

struct allocation {
	struct allocation *next;
	alignas(max_align_t) char data[];
};

struct parser {
	struct config *config;
	const char *file;
	struct error *error;
};

#define fault(parser, setting, format, ...) \
	fail_at((parser)->error, place_of(parser, setting), format, ##__VA_ARGS__)

struct place place_of(const struct parser *parser, const config_setting_t *setting);

/* An item of a list goes by the list's name. */
const char *name_of(const config_setting_t *setting);

/* Zeroed memory, and a copy of a string, that live as long as the config. */
void *allocate(struct parser *parser, size_t size);
MUST_CHECK bool keep(struct parser *parser, const char *string, const char **ret);

MUST_CHECK bool check_length(struct parser *parser, const config_setting_t *setting, size_t length);

/* Takes one setting and stores its value at ret, as the type that is noted below. */
typedef bool reader(struct parser *parser, const config_setting_t *setting, void *ret);

/* const char * */
reader read_string, read_path, read_key_path, read_host, read_pin, read_resolver, read_anchor;
/* unsigned */
reader read_count, read_version, read_methods;
/* bool */
reader read_bool;
/* const config_setting_t * */
reader read_groups;

/* Takes a list, an array, or one value that stands for a list of one. */
MUST_CHECK bool read_list(struct parser *parser, const config_setting_t *setting, reader *read_item,
                          bool may_be_empty, struct strings *ret);

#endif
