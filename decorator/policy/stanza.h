/* One group of settings, from libconfig's tree to a struct stanza. */
#ifndef POLICY_STANZA_H
#define POLICY_STANZA_H

#include "decorator/policy/values.h"

/*
 * Reads the top of a file, and gives its list of stanzas or NULL. The main file's settings go into
 * the parser's config.
 */
MUST_CHECK bool read_top(struct parser *parser, const config_setting_t *root, bool drop_in,
                         const config_setting_t **ret_programs);

MUST_CHECK bool read_stanza(struct parser *parser, const config_setting_t *group,
                            struct stanza *ret);

/* Reads only the selectors of a stanza. Fails if it has none, or one of them is faulty. */
MUST_CHECK bool read_selectors(struct parser *parser, const config_setting_t *group,
                               struct stanza *ret);

#endif
