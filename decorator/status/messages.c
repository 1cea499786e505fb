#include "decorator/status/messages.h"

#include "decorator/status/usage.h"

#include <string.h>

/* A string that may not be NULL, and that has at most this many bytes. */
static void code_text(struct codec codec, const char **text, size_t limit)
{
	code_string(codec, text);
	code_require(codec, *text && strlen(*text) <= limit);
}

void code_keeper_address(struct codec codec, struct keeper_address *address)
{
	code_u32(codec, &address->user);
	code_text(codec, &address->name, TLSSEP_MAX_NAME_SIZE);
}

void code_control_request(struct codec codec, struct control_request *request)
{
	code_u32(codec, &request->control);
	code_require(codec, request->control < CONTROL_COUNT);
	code_keeper_address(codec, &request->keeper);
	code_u32(codec, &request->worker);
	code_u32(codec, &request->first_slot);
	code_u32(codec, &request->identity);
	code_string(codec, &request->peer);
}

void code_stored_counts(struct codec codec, struct stored_counts *stored)
{
	struct labels_text *labels = &stored->record.labels;

	code_u32(codec, &stored->user);
	code_u32(codec, &stored->ledger);
	code_require(codec, stored->ledger < LEDGER_COUNT);
	code_raw(codec, &stored->record, sizeof stored->record);

	/* A damaged file may hold text with no end. */
	labels->program[sizeof labels->program - 1] = '\0';
	labels->profile[sizeof labels->profile - 1] = '\0';
	labels->key[sizeof labels->key - 1] = '\0';
}

void code_context_facts(struct codec codec, struct context_facts *facts)
{
	code_string(codec, &facts->program);
	code_string(codec, &facts->profile);
	code_u32(codec, &facts->pid);
	code_u32(codec, &facts->mode);
	code_string(codec, &facts->replaced);
	code_bytes(codec, &facts->workers);
	code_u32(codec, &facts->usage_count);
	code_bytes(codec, &facts->groups);
	code_string(codec, &facts->bound_profile);
}

void code_worker_facts(struct codec codec, struct worker_facts *facts)
{
	code_u32(codec, &facts->pid);
	code_u32(codec, &facts->served_pid);
}

void code_usage_facts(struct codec codec, struct usage_facts *facts)
{
	code_u32(codec, &facts->number);
	code_u32(codec, &facts->kind);
	code_require(codec, facts->kind < USAGE_KINDS);
	code_text(codec, &facts->path, PACKET_MAX);
	code_string(codec, &facts->name);
	code_u64(codec, &facts->expires);
	code_bool(codec, &facts->is_lent);
	code_bool(codec, &facts->is_stopped);
}

void code_connections_page(struct codec codec, struct connections_page *page)
{
	code_u32(codec, &page->total);
	code_require(codec, page->total <= TLSSEP_MAX_CONNECTIONS);
	code_u32(codec, &page->next_slot);
	code_require(codec, page->next_slot == NO_SLOT || page->next_slot < TLSSEP_MAX_CONNECTIONS);
	code_bytes(codec, &page->connections);
}

void code_connection_facts(struct codec codec, struct connection_facts *facts)
{
	code_bool(codec, &facts->is_server);
	code_text(codec, &facts->address, TLSSEP_MAX_NAME_SIZE);
	code_text(codec, &facts->peer_name, TLSSEP_MAX_NAME_SIZE);
	code_text(codec, &facts->version, TLSSEP_MAX_NAME_SIZE);
	code_text(codec, &facts->group, TLSSEP_MAX_NAME_SIZE);
	code_u32(codec, &facts->age);
	code_u64(codec, &facts->received);
	code_u64(codec, &facts->sent);
}
