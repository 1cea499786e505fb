#include "decorator/worker/rulings.h"

#include "decorator/worker/base/ask.h"
#include "decorator/worker/base/cache.h"
#include "decorator/worker/base/certificates.h"

/* A question for identity 0 is one for the CRLs. */
#define ABOUT_CRLS 0

/* One about an identity may wait for the user database or a device, and revocations must not. */
#define IDENTITY_PATIENCE_MS 1000

static void ruling_free(void *pointer)
{
	struct ruling *ruling = pointer;

	crl_set_clear(&ruling->crls);
	free(ruling);
}

/* By the bytes of a standing_question. */
DEFINE_CACHE(rulings, MEGABYTES(16), ruling_free);

/* The question is a copy, because its connection may end while the task waits. */
static struct {
	struct task task;
	bool woken;
	int64_t deadline;
	bool out_of_memory; /* Nothing more is asked in this pass. */
	bool was_late;      /* Nothing more is asked about identities in this pass. */
	uint8_t question[2 * REQUEST_MAX];
	size_t size;
} asking;

/* A fault in the policy or a CRL lasts until a file changes, and the keeper will tell of that. */
static void note_failure(struct ruling *ruling, const struct error *error)
{
	if (error->status != TLSSEP_STATUS_CONFIG && error->status != TLSSEP_STATUS_LOST)
		ruling->ask_again = true;
}

/* One faulty file must not hide what the others say. */
static void fetch_crls(const char *host, struct ruling *ruling)
{
	struct error error;
	struct rule rule;
	AUTO(answer_t) answer = ask_rule(host, &rule, &error);

	if (!answer) {
		note_failure(ruling, &error);
		return;
	}
	struct message *sources = &rule.trust.crl_sources;
	while (!sources->bad && sources->at < sources->size) {
		struct source_id source;

		code_source_id(DECODER(sources), &source);
		if (!crl_set_add_source(&ruling->crls, source, &(struct digest){ { 0 } }, &error))
			note_failure(ruling, &error);
	}
}

static bool fetch_successors(struct identities_question wish, struct ruling *ruling,
                             struct error *error)
{
	struct identities_answer offered;
	AUTO(answer_t) answer = ask_identities(wish, &offered, error);

	if (!answer)
		return false;
	for (size_t i = 0; i < offered.count; i++) {
		AUTO(certificates) chain = get_certificates(&offered.item[i].chain);

		if (sk_X509_num(chain) < 1)
			return fail_memory(error);
		ruling->successors[ruling->successor_count++] = (struct presented){
			.identity = offered.item[i].identity,
			.names = names_digest(sk_X509_value(chain, 0)),
		};
	}
	return true;
}

static void fetch_standing(struct standing_question question, struct ruling *ruling)
{
	enum standing standing;
	struct error error;

	bool is_known = ask_standing(question, &standing, &error);
	if (is_known && standing == STANDING_REPLACED)
		is_known = fetch_successors(question.wish, ruling, &error);
	if (is_known)
		ruling->standing = standing;
	else
		note_failure(ruling, &error);
}

/* The task's work. */
static void fetch(void *unused)
{
	struct message encoded = MESSAGE(asking.question, asking.size);
	struct ruling *ruling = calloc(1, sizeof *ruling);
	struct standing_question question;
	struct error error;

	(void)unused;
	if (!ruling) {
		asking.out_of_memory = true;
		return;
	}
	code_standing_question(DECODER(&encoded), &question);
	if (question.identity == ABOUT_CRLS)
		fetch_crls(question.wish.host, ruling);
	else
		fetch_standing(question, ruling);
	if (!cache_put(&rulings, (struct span){ asking.question, asking.size }, ruling,
	               sizeof *ruling, NEVER, &error))
		asking.out_of_memory = true;
}

static void mark_woken(void *unused)
{
	(void)unused;
	asking.woken = true;
}

static void run_task(void)
{
	asking.woken = false;
	if (!task_run(&asking.task, &(struct error){ 0 }))
		asking.out_of_memory = true;
}

static bool find_or_ask(struct standing_question question, struct ruling *ret)
{
	struct message encoded = MESSAGE(asking.question, sizeof asking.question);

	if (question.wish.host && !keeper_notice.hosts_matter)
		question.wish.host = ANY_HOST;
	code_standing_question(ENCODER(&encoded), &question);
	asking.size = encoded.at;

	const struct ruling *known = cache_get(&rulings, (struct span){ encoded.data, encoded.at });
	if (known) {
		*ret = *known;
		return true;
	}
	bool about_identity = question.identity != ABOUT_CRLS;
	if (asking.out_of_memory || (about_identity && asking.was_late)) {
		*ret = (struct ruling){ .ask_again = true };
		return true;
	}
	asking.deadline = about_identity ? deadline_in(IDENTITY_PATIENCE_MS) : NEVER;
	asking.task = (struct task){ .work = fetch, .woken = mark_woken };
	run_task();
	return false;
}

bool ruling_on_crls(const struct tls *tls, struct ruling *ret)
{
	*ret = (struct ruling){ .ask_again = false };
	if (!tls->grounds.peer.ancestry)
		return true;
	return find_or_ask(
		(struct standing_question){ .wish.host = tls->wish.host, .identity = ABOUT_CRLS },
		ret);
}

bool ruling_on_identity(const struct tls *tls, struct ruling *ret)
{
	struct standing_question question = {
		.wish = { .role = ROLE_CLIENT, .host = tls->wish.host, .name = tls->wish.name },
		.identity = tls->grounds.own.identity,
	};
	struct host site;

	*ret = (struct ruling){ .ask_again = false };
	if (question.identity == 0)
		return true;
	if (SSL_is_server(tls->ssl)) {
		const char *untrusted = SSL_get_servername(tls->ssl, TLSEXT_NAMETYPE_host_name);

		question.wish.role = ROLE_SERVER;
		if (untrusted && host_parse(untrusted, &site, &(struct error){ 0 }) &&
		    site.address_size == 0)
			question.wish.host = site.name;
	}
	return find_or_ask(question, ret);
}

bool rulings_continue(void)
{
	if (task_unfinished(&asking.task) && asking.woken)
		run_task();
	if (now_ms() >= rulings_deadline()) {
		asking.was_late = true;
		task_cancel(&asking.task);
	}
	return !task_unfinished(&asking.task);
}

int64_t rulings_deadline(void)
{
	return task_unfinished(&asking.task) ? asking.deadline : NEVER;
}

bool rulings_waiting(void)
{
	return task_unfinished(&asking.task) && !asking.woken;
}

void rulings_forget(void)
{
	cache_clear(&rulings);
	asking.out_of_memory = false;
	asking.was_late = false;
}
