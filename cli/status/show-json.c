#include "cli/status/show.h"

#include "channel/protocol.h"
#include "cli/json.h"
#include "cli/status/words.h"

#include <inttypes.h>
#include <stdio.h>

static void print_bool(const char *before, bool value)
{
	printf("%s%s", before, value ? "true" : "false");
}

static const char *unless_empty(const char *text)
{
	return text && text[0] ? text : NULL;
}

static void print_keys(const struct live_context *context)
{
	const char *separator = "";

	fputs(", \"keys\": [", stdout);
	for (size_t i = context->usage_count; i > 0; i--) {
		const struct usage_facts *key = &context->usages[i - 1];

		if (!is_held_key(key))
			continue;
		fputs(separator, stdout);
		print_json_string("{\"certpath\": ", key->path);
		print_json_string(", \"name\": ", unless_empty(key->name));
		print_json_string(", \"role\": ",
		                  key->kind == USAGE_SERVER_KEY ? "server" : "client");
		printf(", \"expires\": %" PRIu64, key->expires);
		print_bool(", \"signs_for_program\": ", key->is_lent);
		print_bool(", \"signing_stopped\": ", key->is_stopped);
		putchar('}');
		separator = ", ";
	}
	putchar(']');
}

static void print_crls(const struct live_context *context)
{
	const char *separator = "";

	fputs(", \"crls\": [", stdout);
	for (size_t i = context->usage_count; i > 0; i--) {
		const struct usage_facts *crls = &context->usages[i - 1];

		if (crls->kind != USAGE_CRLS || crls->expires == 0)
			continue;
		fputs(separator, stdout);
		print_json_string("{\"path\": ", crls->path);
		printf(", \"expires\": %" PRIu64 "}", crls->expires);
		separator = ", ";
	}
	putchar(']');
}

static void print_connection(uint32_t pid, const struct connection_facts *facts)
{
	printf("{\"pid\": %u", pid);
	print_json_string(", \"role\": ", facts->is_server ? "server" : "client");
	print_json_string(", \"address\": ", unless_empty(facts->address));
	print_json_string(", \"peer\": ", unless_empty(facts->peer_name));
	print_json_string(", \"version\": ", facts->version);
	print_json_string(", \"group\": ", unless_empty(facts->group));
	printf(", \"age\": %u, \"received\": %" PRIu64 ", \"sent\": %" PRIu64 "}", facts->age,
	       facts->received, facts->sent);
}

static void print_connections(const struct live_context *context)
{
	const char *separator = "";

	fputs(", \"connections\": [", stdout);
	for (size_t i = 0; i < context->worker_count; i++) {
		const struct live_worker *worker = &context->workers[i];

		for (size_t j = 0; j < worker->connection_count; j++) {
			fputs(separator, stdout);
			print_connection(worker->facts.served_pid, &worker->connections[j]);
			separator = ", ";
		}
	}
	putchar(']');
}

static void print_context(const struct live_context *context, bool with_connections)
{
	const struct context_facts *facts = &context->facts;

	print_json_string("{\"program\": ", facts->program);
	printf(", \"pid\": %u, \"uid\": %u", facts->pid, context->keeper.user);
	print_json_string(", \"user\": ", user_name(context->keeper.user));
	print_json_string(", \"profile\": ", facts->profile);
	print_json_string(", \"mode\": ", context->is_silent ? NULL : mode_name(facts->mode));
	printf(", \"keeper_pid\": %u", context->keeper_pid);
	print_bool(", \"answering\": ", is_answering(context));
	print_bool(", \"restart_due\": ", facts->replaced != NULL);
	print_json_string(", \"replaced\": ", facts->replaced);
	print_keys(context);
	print_crls(context);
	printf(", \"connection_count\": %" PRIu64, count_connections(context));
	if (with_connections)
		print_connections(context);
	putchar('}');
}

void show_json(const struct survey *survey, bool with_connections)
{
	fputs("{\"contexts\": [", stdout);
	for (size_t i = 0; i < survey->count; i++) {
		fputs(i > 0 ? ",\n" : "\n", stdout);
		print_context(&survey->contexts[i], with_connections);
	}
	puts("]}");
}
