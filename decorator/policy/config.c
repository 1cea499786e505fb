/* From the texts of the main file and the drop-ins to one struct config. */
#include "decorator/policy/config.h"

#include "decorator/policy/prepare.h"
#include "decorator/policy/stanza.h"

#include <string.h>

const char *file_with_pin(const struct identity *identity)
{
	const char *uri = identity->privkeypath;

	if (identity->pinpath)
		return identity->pinpath;
	if (is_in_hardware(identity) && (strstr(uri, "pin-value=") || strstr(uri, "pin-source=")))
		return identity->policy_file;
	return NULL;
}

const char *file_with_key(const struct identity *identity)
{
	if (!is_in_hardware(identity))
		return identity->privkeypath;
	if (strncmp(identity->privkeypath, "file:", strlen("file:")) == 0)
		return identity->privkeypath + strlen("file:");
	return NULL;
}

bool config_mark_faulty(struct config *config, struct stanza *stanza, struct error *fault)
{
	struct error *kept = allocate(&(struct parser){ config, NULL, fault }, sizeof *kept);

	if (!kept)
		return false;
	*kept = *fault;
	*stanza = (struct stanza){
		.place = stanza->place,
		.path = stanza->path,
		.profile = stanza->profile,
		.host = stanza->host,
		.user = stanza->user,
		.in_drop_in = stanza->in_drop_in,
		.fault = kept,
	};
	return true;
}

/* Called when read_stanza() has failed. Keeps the stanza as a faulty one if its selectors are
 * sound. */
static bool keep_faulty_stanza(struct parser *parser, const config_setting_t *group,
                               struct stanza *ret)
{
	struct error ignored;
	struct parser quiet = { parser->config, parser->file, &ignored };

	if (parser->error->status != TLSSEP_STATUS_CONFIG || !read_selectors(&quiet, group, ret))
		return false;
	return config_mark_faulty(parser->config, ret, parser->error);
}

static bool read_file(struct parser *parser, const config_setting_t *root, bool drop_in)
{
	struct config *config = parser->config;
	const config_setting_t *programs;

	if (!read_top(parser, root, drop_in, &programs))
		return false;
	size_t count = programs ? (size_t)config_setting_length(programs) : 0;
	if (count == 0)
		return true;
	if (!check_length(parser, programs, config->stanza_count + count))
		return false;

	struct stanza *grown =
		reallocarray(config->stanzas, config->stanza_count + count, sizeof *grown);
	if (!grown)
		return fail_memory(parser->error);
	config->stanzas = grown;
	for (unsigned i = 0; i < count; i++) {
		const config_setting_t *group = config_setting_get_elem(programs, i);
		struct stanza *stanza = &grown[config->stanza_count + i];
		bool kept = read_stanza(parser, group, stanza);

		if (!kept && drop_in)
			kept = keep_faulty_stanza(parser, group, stanza);
		if (!kept)
			return false;
		stanza->in_drop_in = drop_in;
	}
	config->stanza_count += count;
	return true;
}

/* libconfig puts a fault at the end of the text on the line after it, so we need the real end. */
static int last_line(const char *text)
{
	int lines = 0;

	for (const char *c = text; *c; c++) {
		bool final_empty_line = !c[1] && c > text && c[-1] == '\n';

		if (*c == '\n' && !final_empty_line)
			lines++;
	}
	return lines;
}

bool config_add(struct config *config, const char *file, const char *text, size_t size,
                bool drop_in, struct error *error)
{
	struct parser parser = { .config = config, .error = error };
	AUTO_FREE char *prepared = config_prepare(file, text, size, error);
	__attribute__((cleanup(config_destroy))) config_t tree;

	config_init(&tree);
	if (!prepared || !keep(&parser, file, &parser.file))
		return false;
	errno = 0;
	bool parsed = config_read_string(&tree, prepared);
	if (!parsed && errno == ENOMEM)
		return fail_memory(error);
	if (!parsed)
		return fail(error, TLSSEP_STATUS_CONFIG, "%s:%d: %s", file,
		            MIN(config_error_line(&tree), last_line(prepared)),
		            config_error_text(&tree));
	return read_file(&parser, config_root_setting(&tree), drop_in);
}

/* The host comes first, because select_stanza() searches by it. */
static int compare_selectors(const struct stanza *a, const struct stanza *b)
{
	const char *first[] = { a->host, a->profile, a->path, a->user };
	const char *second[] = { b->host, b->profile, b->path, b->user };
	int order = 0;

	for (size_t i = 0; i < COUNT(first) && order == 0; i++)
		order = strcmp(first[i] ?: "", second[i] ?: "");
	return order;
}

/* Of stanzas with the same selectors, those of the main file come first. */
static int compare_stanzas(const void *first, const void *second)
{
	const struct stanza *a = first, *b = second;
	int order = compare_selectors(a, b);

	if (order == 0 && a->in_drop_in != b->in_drop_in)
		order = a->in_drop_in ? 1 : -1;
	if (order == 0)
		order = strcmp(a->place.file, b->place.file);
	if (order == 0)
		order = (int)a->place.line - (int)b->place.line;
	return order;
}

bool config_finish(struct config *config, struct error *error)
{
	if (config->stanza_count > 1)
		qsort(config->stanzas, config->stanza_count, sizeof *config->stanzas,
		      compare_stanzas);
	for (size_t i = 1; i < config->stanza_count; i++) {
		struct stanza *stanza = &config->stanzas[i], *before = stanza - 1;

		if (compare_selectors(before, stanza) != 0)
			continue;
		fail_at(error, stanza->place,
		        "this stanza has the same selectors as the one at %s:%u",
		        before->place.file, before->place.line);
		if (!stanza->in_drop_in || !config_mark_faulty(config, stanza, error))
			return false;
		if (!before->fault && !config_mark_faulty(config, before, error))
			return false;
	}
	return true;
}

struct config *config_new(void)
{
	static const char *system_trust[] = { SYSTEM_TRUST };
	struct config *config = calloc(1, sizeof *config);

	if (config) {
		config->top.place.file = "the default policy";
		config->top.quorum = (struct quorum){ METHOD(METHOD_CA), 1, 0 };
		config->top.capath = (struct strings){ .item = system_trust, .count = 1 };
		config->top.stall_timeout = DEFAULT_STALL_TIMEOUT;
		config->globals.log_socket = DEFAULT_LOG_SOCKET;
		config->globals.dane_anchors = "/usr/share/dns/root.key";
	}
	return config;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	for (struct allocation *block = config->allocations, *next; block; block = next) {
		next = block->next;
		free(block);
	}
	free(config->stanzas);
	free(config);
}
