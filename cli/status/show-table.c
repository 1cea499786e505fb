#include "cli/status/show.h"

#include "channel/protocol.h"
#include "cli/status/words.h"
#include "decorator/pki/x509.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define COLUMNS_MAX 10
#define WIDTH_MAX 48 /* A longer cell sticks out of its own row, and widens no other. */

struct row {
	const char *cells[COLUMNS_MAX]; /* up to the first NULL */
	const char *notes;              /* whole lines to print below it, or NULL */
};

struct table {
	struct row *rows;
	size_t count;
};

static void add_row(struct table *table, struct row row)
{
	*APPEND(table->rows, table->count) = row;
}

static void print_table(const struct table *table)
{
	size_t widths[COLUMNS_MAX] = { 0 };

	for (const struct row *row = table->rows; row < table->rows + table->count; row++)
		for (size_t i = 0; i < COLUMNS_MAX && row->cells[i]; i++)
			if (strlen(row->cells[i]) <= WIDTH_MAX)
				widths[i] = MAX(widths[i], strlen(row->cells[i]));

	for (const struct row *row = table->rows; row < table->rows + table->count; row++) {
		size_t i = 0;

		for (; i + 1 < COLUMNS_MAX && row->cells[i + 1]; i++)
			printf("%-*s  ", (int)widths[i], row->cells[i]);
		printf("%s\n%s", row->cells[i], row->notes ?: "");
	}
}

static void note_usage(FILE *notes, const struct usage_facts *usage)
{
	static const char *const kinds[USAGE_KINDS] = { "server key", "client key", "CRLs" };
	int64_t expires = (int64_t)usage->expires;

	fprintf(notes, "  %s %s", kinds[usage->kind], as_word(usage->path));
	if (usage->name && usage->name[0])
		fprintf(notes, " (%s)", as_word(usage->name));
	fprintf(notes, ", %s %s\n", expires < time(NULL) ? "EXPIRED" : "expires",
	        date_of(expires).text);
	if (usage->is_stopped)
		fputs("    its signatures have been stopped by tlssep disconnect\n", notes);
	else if (usage->is_lent)
		fputs("    signs for a program that " SIGNING_CAVEAT "\n", notes);
}

static char *notes_on(const struct live_context *context)
{
	char *text = NULL;
	size_t size;
	FILE *notes = open_memstream(&text, &size);

	if (!notes)
		return NULL;
	if (context->is_silent)
		fprintf(notes, "  its keeper, pid %u, does not answer\n", context->keeper_pid);
	for (size_t i = 0; i < context->worker_count; i++)
		if (context->workers[i].is_silent)
			fprintf(notes, "  its worker, pid %u, does not answer\n",
			        context->workers[i].facts.pid);
	if (context->facts.replaced)
		fprintf(notes, "  %s has been replaced since it started\n",
		        as_word(context->facts.replaced));
	for (size_t i = context->usage_count; i > 0; i--)
		if (context->usages[i - 1].expires != 0)
			note_usage(notes, &context->usages[i - 1]);
	fclose(notes);
	return text;
}

static const char *state_of(const struct live_context *context)
{
	if (!is_answering(context))
		return "not-answering";
	return context->facts.replaced ? "restart-due" : "ok";
}

static void add_context(struct table *table, const struct live_context *context)
{
	const struct context_facts *facts = &context->facts;
	const char *user = as_word(user_name(context->keeper.user));

	if (context->is_silent) {
		add_row(table, (struct row){ { "?", "?", user, "?", "?", "?", state_of(context) },
		                             notes_on(context) });
		return;
	}
	add_row(table, (struct row){ { as_word(facts->program), formatted("%u", facts->pid), user,
	                               as_word(facts->profile), mode_name(facts->mode),
	                               formatted("%" PRIu64, count_connections(context)),
	                               state_of(context) },
	                             notes_on(context) });
}

static void add_connections(struct table *table, const struct live_worker *worker)
{
	const char *pid = formatted("%u", worker->facts.served_pid);

	for (size_t i = 0; i < worker->connection_count; i++) {
		const struct connection_facts *facts = &worker->connections[i];

		add_row(table,
		        (struct row){ .cells = { pid, facts->is_server ? "server" : "client",
		                                 as_word(facts->address), as_word(facts->peer_name),
		                                 as_word(facts->version), as_word(facts->group),
		                                 formatted("%us", facts->age),
		                                 formatted("%" PRIu64, facts->received),
		                                 formatted("%" PRIu64, facts->sent) } });
	}
}

void show_table(const struct survey *survey, bool with_connections)
{
	struct table contexts = { NULL, 0 }, connections = { NULL, 0 };

	add_row(&contexts, (struct row){ .cells = { "PROGRAM", "PID", "USER", "PROFILE", "MODE",
	                                            "CONNECTIONS", "STATE" } });
	add_row(&connections, (struct row){ .cells = { "PID", "ROLE", "ADDRESS", "PEER", "VERSION",
	                                               "GROUP", "AGE", "RECEIVED", "SENT" } });
	for (size_t i = 0; i < survey->count; i++) {
		const struct live_context *context = &survey->contexts[i];

		add_context(&contexts, context);
		for (size_t j = 0; j < context->worker_count; j++)
			add_connections(&connections, &context->workers[j]);
	}
	print_table(&contexts);
	if (with_connections) {
		putchar('\n');
		print_table(&connections);
	}
}
