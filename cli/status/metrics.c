/*
 * Counters come from the ledgers alone, so none is ever shown that a killed keeper could take back.
 * Gauges come from the live contexts.
 */
#include "cli/status/show.h"

#include "cli/status/words.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A user can start programs under any number of names, and its series must still be bounded. */
#define GAUGES_PER_USER 4096

enum metric {
	HANDSHAKES,
	FAILURES,
	RESUMPTIONS,
	VERSIONS,
	POST_QUANTUM,
	SIGNATURES,
	RECEIVED,
	SENT,
	RELOAD_FAILURES,
	CONTEXTS, /* The gauges begin here. */
	NOT_ANSWERING,
	RESTARTS_DUE,
	CONNECTIONS,
	CERTIFICATE_EXPIRY, /* Where several contexts give one of these two, the least counts. */
	CRL_EXPIRY,
	METRICS
};

static const struct {
	const char *name, *help;
} metrics[METRICS] = {
	[HANDSHAKES] = { "handshakes_total", "Handshakes, by result." },
	[FAILURES] = { "handshake_failures_total", "Failed handshakes, by cause." },
	[RESUMPTIONS] = { "resumptions_total", "Successful handshakes that resumed a session." },
	[VERSIONS] = { "version_handshakes_total", "Successful handshakes, by TLS version." },
	[POST_QUANTUM] = { "post_quantum_handshakes_total",
	                   "Successful handshakes with a post-quantum key exchange." },
	[SIGNATURES] = { "signatures_total", "Signatures, by the certificate of their key." },
	[RECEIVED] = { "received_bytes_total", "Plaintext received from peers." },
	[SENT] = { "sent_bytes_total", "Plaintext sent to peers." },
	[RELOAD_FAILURES] = { "reload_failures_total",
	                      "Changes to the policy or to an identity that could not be loaded." },
	[CONTEXTS] = { "contexts", "Live contexts." },
	[NOT_ANSWERING] = { "contexts_not_answering",
	                    "Contexts whose keeper or worker did not answer." },
	[RESTARTS_DUE] = { "contexts_restart_due",
	                   "Contexts that run a decorator or a library that has been replaced." },
	[CONNECTIONS] = { "connections", "Live connections." },
	[CERTIFICATE_EXPIRY] = { "certificate_expiry_timestamp_seconds",
	                         "When a certificate that a context holds expires." },
	[CRL_EXPIRY] = { "crl_expiry_timestamp_seconds",
	                 "The earliest next update in a file of CRLs that a context holds." },
};

/* Every other status counts as "other". */
static const char *const causes[COUNTERS - COUNT_FAILED] = {
	[TLSSEP_STATUS_TIMEOUT] = "timeout",     [TLSSEP_STATUS_TRUNCATED] = "truncated",
	[TLSSEP_STATUS_CLOSED] = "closed",       [TLSSEP_STATUS_UNTRUSTED] = "untrusted",
	[TLSSEP_STATUS_REFUSED] = "refused",     [TLSSEP_STATUS_PROTOCOL] = "protocol",
	[TLSSEP_STATUS_NAME] = "name",           [TLSSEP_STATUS_CONFIG] = "config",
	[TLSSEP_STATUS_IDENTITY] = "identity",   [TLSSEP_STATUS_DENIED] = "denied",
	[TLSSEP_STATUS_ISOLATION] = "isolation", [TLSSEP_STATUS_LIMIT] = "limit",
	[TLSSEP_STATUS_LOST] = "lost",           [TLSSEP_STATUS_INVALID] = "invalid",
};

static struct sample {
	enum metric metric;
	const char *labels;
	uint64_t value;
} * samples;
static size_t sample_count;

static uint64_t sum(uint64_t a, uint64_t b)
{
	return a + MIN(b, UINT64_MAX - a);
}

/* Adds one label to others. The format takes UTF-8 alone, so other bytes become the text \xNN. */
static char *with_label(const char *labels, const char *name, const char *untrusted)
{
	const char *value = untrusted ?: "";
	AUTO_FREE char *escaped = resize_or_exit(NULL, strlen(value) + 1, strlen("\\\\xff"));
	char *end = escaped;

	for (const unsigned char *c = (const unsigned char *)value; *c; c++) {
		if (*c >= ' ' && *c <= '~' && *c != '\\' && *c != '"')
			*end++ = (char)*c;
		else
			end += snprintf(end, sizeof "\\\\xff", "\\\\x%02x", *c);
	}
	*end = '\0';
	return formatted("%s,%s=\"%s\"", labels, name, escaped);
}

static char *labels_of(uint32_t user, const char *program, const char *profile)
{
	AUTO_FREE char *first = formatted("uid=\"%u\"", user);
	AUTO_FREE char *both = with_label(first, "program", program);

	return with_label(both, "profile", profile);
}

static void add(enum metric metric, const char *labels, uint64_t value)
{
	*APPEND(samples, sample_count) = (struct sample){ metric, labels, value };
}

static void add_program_counts(const char *labels, const uint64_t *counts)
{
	uint64_t failed = 0;

	for (size_t status = 0; status < COUNT(causes); status++) {
		uint64_t count = counts[COUNT_FAILED + status];

		if (status == TLSSEP_STATUS_CANCELLED)
			add(HANDSHAKES, with_label(labels, "result", "cancelled"), count);
		if (status == TLSSEP_STATUS_CANCELLED || count == 0)
			continue;
		add(FAILURES, with_label(labels, "cause", causes[status] ?: "other"), count);
		failed = sum(failed, count);
	}
	add(HANDSHAKES, with_label(labels, "result", "ok"),
	    sum(counts[COUNT_FULL], counts[COUNT_RESUMED]));
	add(HANDSHAKES, with_label(labels, "result", "failed"), failed);
	add(RESUMPTIONS, labels, counts[COUNT_RESUMED]);
	add(VERSIONS, with_label(labels, "version", "1.2"), counts[COUNT_TLS12]);
	add(VERSIONS, with_label(labels, "version", "1.3"), counts[COUNT_TLS13]);
	add(POST_QUANTUM, labels, counts[COUNT_POST_QUANTUM]);
	add(RECEIVED, labels, counts[COUNT_RECEIVED]);
	add(SENT, labels, counts[COUNT_SENT]);
	add(RELOAD_FAILURES, labels, counts[COUNT_RELOAD_FAILURES]);
}

static void add_counters(void)
{
	struct message list = call_agent(CONTROL_LEDGERS);

	while (list_has_more(&list)) {
		struct stored_counts stored;
		const struct ledger_record *record = &stored.record;

		code_stored_counts(DECODER(&list), &stored);
		char *labels =
			labels_of(stored.user, record->labels.program, record->labels.profile);
		if (stored.ledger == LEDGER_PROGRAMS)
			add_program_counts(labels, record->counts);
		else
			add(SIGNATURES, with_label(labels, "certpath", record->labels.key),
			    record->counts[COUNT_SIGNATURES]);
	}
}

/* The program has the same label here as in the ledger. */
static void add_gauges(const struct live_context *context)
{
	struct labels_text text = labels_text_of(context->facts.program, context->facts.profile);
	char *labels = labels_of(context->keeper.user, text.program, text.profile);

	add(CONTEXTS, labels, 1);
	add(NOT_ANSWERING, labels, is_answering(context) ? 0 : 1);
	add(RESTARTS_DUE, labels, context->facts.replaced ? 1 : 0);
	add(CONNECTIONS, labels, count_connections(context));
	for (size_t i = 0; i < context->usage_count; i++) {
		const struct usage_facts *usage = &context->usages[i];

		if (is_held_key(usage))
			add(CERTIFICATE_EXPIRY, with_label(labels, "certpath", usage->path),
			    usage->expires);
		else if (usage->expires != 0)
			add(CRL_EXPIRY, with_label(labels, "path", usage->path), usage->expires);
	}
}

static int compare_series(const void *first, const void *second)
{
	const struct sample *a = first, *b = second;

	if (a->metric != b->metric)
		return a->metric < b->metric ? -1 : 1;
	return strcmp(a->labels, b->labels);
}

/* A series that appeared twice would make a collector refuse the whole file. */
static void merge_samples(void)
{
	size_t kept = 0;

	if (sample_count > 0)
		qsort(samples, sample_count, sizeof *samples, compare_series);
	for (size_t i = 0; i < sample_count; i++) {
		struct sample *last = kept > 0 ? &samples[kept - 1] : NULL;

		if (!last || compare_series(last, &samples[i]) != 0)
			samples[kept++] = samples[i];
		else if (last->metric >= CERTIFICATE_EXPIRY)
			last->value = MIN(last->value, samples[i].value);
		else
			last->value = sum(last->value, samples[i].value);
	}
	sample_count = kept;
}

/* The labels begin with the user's, so each user's series of a metric are next to each other. */
static bool is_beyond_limit(size_t index)
{
	if (index < GAUGES_PER_USER || samples[index].metric < CONTEXTS)
		return false;
	const struct sample *own = &samples[index], *earlier = own - GAUGES_PER_USER;
	return earlier->metric == own->metric &&
	       strncmp(earlier->labels, own->labels, strcspn(own->labels, ",")) == 0;
}

void show_metrics(const struct survey *survey)
{
	size_t next = 0;

	add_counters();
	for (size_t i = 0; i < survey->count; i++)
		add_gauges(&survey->contexts[i]);
	merge_samples();

	for (enum metric metric = 0; metric < METRICS; metric++) {
		const char *name = metrics[metric].name;

		printf("# HELP tlssep_%s %s\n", name, metrics[metric].help);
		printf("# TYPE tlssep_%s %s\n", name, metric < CONTEXTS ? "counter" : "gauge");
		for (; next < sample_count && samples[next].metric == metric; next++)
			if (!is_beyond_limit(next))
				printf("tlssep_%s{%s} %" PRIu64 "\n", name, samples[next].labels,
				       samples[next].value);
	}
}
