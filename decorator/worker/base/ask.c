#include "decorator/worker/base/ask.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static struct message body_of(struct answer *answer)
{
	return answer ? MESSAGE(answer->body, answer->size) : MESSAGE(NULL, 0);
}

/* The last step of each question, once its answer has been decoded from body. */
static struct answer *checked(struct answer *answer, const struct message *body,
                              struct error *error)
{
	if (!answer || message_done(body))
		return answer;
	answer_release(answer);
	fail(error, TLSSEP_STATUS_LOST, "the keeper sent a malformed answer");
	return NULL;
}

static const char *host_to_ask_about(const char *host)
{
	return keeper_notice.hosts_matter ? host : ANY_HOST;
}

/* The keeper says this if hosts have come to matter since its last notice. */
static bool must_name_host(const struct answer *answer, const struct error *error)
{
	return !answer && error->status == TLSSEP_STATUS_AGAIN;
}

static struct answer *send_rule_question(const char *host, struct error *error)
{
	struct message message = question_begin(ASK_RULE);

	code_host_question(ENCODER(&message), &(struct host_question){ host });
	return keeper_ask_cached(&message, NULL, error);
}

struct answer *ask_rule(const char *host, struct rule *ret, struct error *error)
{
	struct answer *answer = send_rule_question(host ? host_to_ask_about(host) : NULL, error);

	if (must_name_host(answer, error))
		answer = send_rule_question(host, error);
	struct message body = body_of(answer);
	code_rule(DECODER(&body), ret);
	return checked(answer, &body, error);
}

static int64_t identities_expiry(struct message body)
{
	struct identities_answer identities;
	uint64_t now = (uint64_t)time(NULL);

	code_identities_answer(DECODER(&body), &identities);
	/* A staple that is about to expire is not remembered. The clock counts whole seconds. */
	return identities.expires != 0 && identities.expires <= now + 2 ? 0 : NEVER;
}

static struct answer *send_identities_question(struct identities_question question,
                                               struct error *error)
{
	struct message message = question_begin(ASK_IDENTITIES);

	code_identities_question(ENCODER(&message), &question);
	if (question.check_dates)
		return keeper_ask(&message, QUEUE_GENERAL, error);
	return keeper_ask_cached(&message, identities_expiry, error);
}

struct answer *ask_identities(struct identities_question question, struct identities_answer *ret,
                              struct error *error)
{
	struct identities_question general = question;

	if (question.host)
		general.host = host_to_ask_about(question.host);
	struct answer *answer = send_identities_question(general, error);
	if (must_name_host(answer, error))
		answer = send_identities_question(question, error);
	struct message body = body_of(answer);
	code_identities_answer(DECODER(&body), ret);
	return checked(answer, &body, error);
}

bool ask_standing(struct standing_question question, enum standing *ret, struct error *error)
{
	struct message message = question_begin(ASK_STANDING);
	struct standing_answer decoded;

	code_standing_question(ENCODER(&message), &question);
	AUTO(answer_t) answer = keeper_ask(&message, QUEUE_STANDING, error);
	struct message body = body_of(answer);
	code_standing_answer(DECODER(&body), &decoded);
	*ret = (enum standing)decoded.standing;
	answer = checked(answer, &body, error);
	return answer != NULL;
}

bool ask_admission(struct admission_question question, struct error *error)
{
	struct message message = question_begin(ASK_ADMISSION);

	code_admission_question(ENCODER(&message), &question);
	AUTO(answer_t) answer = keeper_ask(&message, QUEUE_STORE, error);
	return answer != NULL;
}

void ask_to_load_anchors(uint32_t source)
{
	struct message message = question_begin(ASK_ANCHORS);

	code_anchors_question(ENCODER(&message), &(struct anchors_question){ .source = source });
	keeper_prompt(&message);
}

struct answer *ask_anchors(struct anchors_question question, struct anchors_answer *ret,
                           struct error *error)
{
	struct message message = question_begin(ASK_ANCHORS);

	code_anchors_question(ENCODER(&message), &question);
	struct answer *answer = keeper_ask(&message, QUEUE_GENERAL, error);
	struct message body = body_of(answer);
	code_anchors_answer(DECODER(&body), ret);
	return checked(answer, &body, error);
}

struct answer *ask_crls(uint32_t source, struct crls_answer *ret, struct error *error)
{
	struct message message = question_begin(ASK_CRLS);

	code_crls_question(ENCODER(&message), &(struct crls_question){ source });
	struct answer *answer = keeper_ask(&message, QUEUE_GENERAL, error);
	struct message body = body_of(answer);
	code_crls_answer(DECODER(&body), ret);
	return checked(answer, &body, error);
}

struct answer *ask_sign(struct sign_question question, bool in_device, struct sign_answer *ret,
                        struct error *error)
{
	struct message message = question_begin(ASK_SIGN);

	code_sign_question(ENCODER(&message), &question);
	struct answer *answer =
		keeper_ask(&message, in_device ? QUEUE_SIGN_IN_DEVICE : QUEUE_SIGN, error);
	struct message body = body_of(answer);
	code_sign_answer(DECODER(&body), ret);
	return checked(answer, &body, error);
}

/* Another process may store a key for an unknown host at any moment. */
static int64_t pin_expiry(struct message body)
{
	struct pin_answer stored;

	code_pin_answer(DECODER(&body), &stored);
	return stored.pin && stored.pin[0] ? NEVER : 0;
}

bool ask_pin(struct pin_question question, struct pin *ret, struct error *error)
{
	struct message message = question_begin(ASK_PIN);
	AUTO(answer_t) answer = NULL;
	struct pin_answer stored;

	code_pin_question(ENCODER(&message), &question);
	if (question.pin)
		answer = keeper_ask(&message, QUEUE_STORE, error);
	else
		answer = keeper_ask_cached(&message, pin_expiry, error);
	struct message body = body_of(answer);
	code_pin_answer(DECODER(&body), &stored);
	answer = checked(answer, &body, error);
	if (!answer)
		return false;
	(void)snprintf(ret->text, sizeof ret->text, "%s", stored.pin);
	return true;
}

int ask_resolver(const char *host, struct error *error)
{
	struct message message = question_begin(ASK_RESOLVER);

	code_host_question(ENCODER(&message), &(struct host_question){ host });
	AUTO(answer_t) answer = keeper_ask(&message, QUEUE_GENERAL, error);
	if (!answer)
		return -1;
	if (answer->fd < 0)
		fail(error, TLSSEP_STATUS_LOST, "the keeper sent a malformed answer");
	return take_fd(&answer->fd);
}

void ask_log(int priority, const char *format, ...)
{
	struct message message = question_begin(ASK_LOG);
	char text[sizeof(struct error)];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	code_log_question(ENCODER(&message), &(struct log_question){ (uint32_t)priority, text });
	keeper_tell(&message);
}
