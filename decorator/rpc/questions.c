#include "decorator/rpc/questions.h"

#include <syslog.h>

void code_question_header(struct codec codec, struct question_header *header)
{
	code_u32(codec, &header->question);
	code_u32(codec, &header->id);
	code_require(codec, header->question < ASK_COUNT);
}

void code_notice(struct codec codec, struct notice *notice)
{
	code_u64(codec, &notice->changes);
	code_u32(codec, &notice->mode);
	code_bool(codec, &notice->hosts_matter);
	code_raw(codec, notice->ticket_keys, sizeof notice->ticket_keys);
}

void code_host_question(struct codec codec, struct host_question *question)
{
	code_string(codec, &question->host);
}

static void code_digest(struct codec codec, struct digest *digest)
{
	code_raw(codec, digest->bytes, sizeof digest->bytes);
}

void code_source_id(struct codec codec, struct source_id *source)
{
	code_u32(codec, &source->number);
	code_digest(codec, &source->digest);
}

void code_narrowing(struct codec codec, struct narrowing *narrowing)
{
	code_u32(codec, &narrowing->min_version);
	code_bytes(codec, &narrowing->ciphers);
	code_bytes(codec, &narrowing->groups);
}

void code_trust(struct codec codec, struct trust *trust)
{
	code_u32(codec, &trust->quorum.methods);
	code_u32(codec, &trust->quorum.enough);
	code_u32(codec, &trust->quorum.required);
	code_bool(codec, &trust->require_client_cert);
	code_bool(codec, &trust->for_one_host);
	code_bytes(codec, &trust->ca_sources);
	code_bytes(codec, &trust->crl_sources);
	code_bytes(codec, &trust->pins);
	code_digest(codec, &trust->dane);
	code_narrowing(codec, &trust->narrowing);
}

void code_rule(struct codec codec, struct rule *rule)
{
	code_string(codec, &rule->place.file);
	code_u32(codec, &rule->place.line);
	code_bool(codec, &rule->debug);
	code_bool(codec, &rule->log_peers);
	code_u32(codec, &rule->stall_timeout);
	code_trust(codec, &rule->trust);
	code_require(codec, rule->place.file != NULL);
}

void code_anchors_question(struct codec codec, struct anchors_question *question)
{
	code_u32(codec, &question->source);
	code_u32(codec, &question->subject_hash);
}

void code_anchors_answer(struct codec codec, struct anchors_answer *answer)
{
	code_digest(codec, &answer->digest);
	code_bytes(codec, &answer->certificates);
}

void code_crls_question(struct codec codec, struct crls_question *question)
{
	code_u32(codec, &question->source);
}

void code_crls_answer(struct codec codec, struct crls_answer *answer)
{
	code_digest(codec, &answer->digest);
}

void code_identities_question(struct codec codec, struct identities_question *question)
{
	code_u32(codec, &question->role);
	code_string(codec, &question->host);
	code_string(codec, &question->name);
	code_bool(codec, &question->check_dates);
	code_require(codec, question->role < ROLE_COUNT);
}

void code_identities_answer(struct codec codec, struct identities_answer *answer)
{
	code_u64(codec, &answer->expires);
	code_u32(codec, &answer->count);
	code_require(codec, answer->count <= IDENTITIES_MAX);
	for (size_t i = 0; i < MIN(answer->count, IDENTITIES_MAX); i++) {
		code_u32(codec, &answer->item[i].key);
		code_u32(codec, &answer->item[i].identity);
		code_bool(codec, &answer->item[i].in_device);
		code_bytes(codec, &answer->item[i].chain);
		code_bytes(codec, &answer->item[i].staple);
	}
}

void code_standing_question(struct codec codec, struct standing_question *question)
{
	code_identities_question(codec, &question->wish);
	code_u32(codec, &question->identity);
}

void code_standing_answer(struct codec codec, struct standing_answer *answer)
{
	code_u32(codec, &answer->standing);
	code_require(codec, answer->standing < STANDING_COUNT);
}

void code_admission_question(struct codec codec, struct admission_question *question)
{
	code_string(codec, &question->host);
	code_string(codec, &question->text);
	code_require(codec, question->text != NULL);
}

void code_sign_question(struct codec codec, struct sign_question *question)
{
	code_u32(codec, &question->key);
	code_string(codec, &question->digest);
	code_bool(codec, &question->pss);
	code_bytes(codec, &question->message);
}

void code_sign_answer(struct codec codec, struct sign_answer *answer)
{
	code_bytes(codec, &answer->signature);
}

void code_pin_question(struct codec codec, struct pin_question *question)
{
	code_string(codec, &question->host);
	code_u32(codec, &question->port);
	code_string(codec, &question->pin);
	code_require(codec, question->port <= UINT16_MAX);
	code_require(codec, !question->pin || is_pin(question->pin));
}

void code_pin_answer(struct codec codec, struct pin_answer *answer)
{
	code_string(codec, &answer->pin);
	code_require(codec, answer->pin != NULL);
}

/* The other priorities are the keeper's, which records the use of keys and failed reloads there. */
void code_log_question(struct codec codec, struct log_question *question)
{
	code_u32(codec, &question->priority);
	code_string(codec, &question->text);
	code_require(codec, question->text != NULL);
	code_require(codec, question->priority == LOG_WARNING || question->priority == LOG_INFO ||
	                            question->priority == LOG_DEBUG);
}
