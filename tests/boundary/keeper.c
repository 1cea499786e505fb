/* The test takes a worker's place, and asks the real keeper for what it must refuse. */
#include "rogue.h"

#include <openssl/pem.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <syslog.h>

#include "decorator/pki/x509.h"
#include "decorator/policy/config.h"
#include "decorator/rpc/questions.h"

DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

static int keeper = -1;
static struct message question, answer;
static struct error refusal;

static void take_over(const struct rogue *rogue)
{
	close_fd(&keeper);
	keeper = rogue_run(rogue);
}

static int setup(void **state)
{
	fixture_setup(state);
	take_over(&(struct rogue){ 0 });
	return 0;
}

static int teardown(void **state)
{
	close_fd(&keeper);
	return fixture_teardown(state);
}

static void begin(uint32_t number)
{
	static uint8_t buffer[QUESTION_MAX + 1];

	question = MESSAGE(buffer, sizeof buffer);
	put_u32(&question, number);
	put_u32(&question, 0);
}

/* TLSSEP_STATUS_LOST means that the keeper hung up. */
static tlssep_status_t ask(void)
{
	static uint8_t buffer[QUESTION_MAX];

	answer = MESSAGE(buffer, sizeof buffer);
	refusal = (struct error){ .status = TLSSEP_STATUS_LOST };
	assert_true(message_send(keeper, &question, NULL, 0));
	assert_true(polls(keeper, POLLIN, PATIENCE));
	if (receive_answer(keeper, &answer, NULL) && get_success(&answer, &refusal))
		return TLSSEP_STATUS_OK;
	return refusal.status;
}

#define assert_refused(call, status, words) \
	do { \
		assert_int_equal(call, TLSSEP_STATUS_##status); \
		assert_has(refusal.text, words); \
	} while (0)

static tlssep_status_t ask_identities(enum role role, const char *host, const char *name)
{
	begin(ASK_IDENTITIES);
	code_identities_question(ENCODER(&question),
	                         &(struct identities_question){ role, host, name, false });
	return ask();
}

static struct offered_identity own_identity(enum role role)
{
	struct identities_answer identities;

	assert_int_equal(ask_identities(role, "localhost", NULL), TLSSEP_STATUS_OK);
	code_identities_answer(DECODER(&answer), &identities);
	assert_true(message_done(&answer));
	assert_int_equal(identities.count, 1);
	return identities.item[0];
}

static uint32_t own_key(enum role role)
{
	return own_identity(role).key;
}

static tlssep_status_t ask_sign(uint32_t key, const char *digest, const void *bytes, size_t size)
{
	begin(ASK_SIGN);
	code_sign_question(ENCODER(&question),
	                   &(struct sign_question){ key, digest, false, MESSAGE(bytes, size) });
	return ask();
}

struct text {
	uint8_t bytes[256];
	size_t size;
};

/* What TLS 1.3 signs, for a transcript whose SHA-256 is all zeros. */
static struct text certificate_verify(enum role role)
{
	struct text text = { .size = 0 };

	text.size = 1 + 32 +
	            (size_t)snprintf((char *)text.bytes, sizeof text.bytes,
	                             "%64sTLS 1.3, %s CertificateVerify", "",
	                             role == ROLE_SERVER ? "server" : "client");
	return text;
}

static tlssep_status_t sign_text(uint32_t key, struct text text)
{
	return ask_sign(key, "SHA256", text.bytes, text.size);
}

static X509 *own_certificate(const char *name)
{
	FILE *file = fopen(scratch(name).text, "re");
	X509 *certificate = file ? PEM_read_X509(file, NULL, NULL, NULL) : NULL;

	assert_non_null(certificate);
	must(fclose(file));
	return certificate;
}

static void a_handshake_is_signed(void **state)
{
	AUTO(X509) certificate = own_certificate("localhost.pem");
	AUTO(EVP_MD_CTX) verifier = EVP_MD_CTX_new();
	struct text text = certificate_verify(ROLE_SERVER);

	(void)state;
	assert_int_equal(sign_text(own_key(ROLE_SERVER), text), TLSSEP_STATUS_OK);
	struct message signature = get_bytes(&answer);
	assert_true(message_done(&answer));
	assert_int_equal(EVP_DigestVerifyInit(verifier, NULL, EVP_sha256(), NULL,
	                                      X509_get0_pubkey(certificate)),
	                 1);
	assert_int_equal(
		EVP_DigestVerify(verifier, signature.data, signature.size, text.bytes, text.size),
		1);
}

static void what_is_no_handshake_is_not_signed(void **state)
{
	AUTO(X509) certificate = own_certificate("localhost.pem");
	uint8_t *body = NULL, digest[32] = { 0 };
	size_t size = (size_t)i2d_re_X509_tbs(certificate, &body);

	(void)state;
	for (enum role role = 0; role < ROLE_COUNT; role++) {
		struct text good = certificate_verify(role);
		uint32_t key = own_key(role);

		assert_int_equal(sign_text(key, good), TLSSEP_STATUS_OK);
		assert_refused(sign_text(key, certificate_verify(!role)), DENIED, "only TLS");
		assert_refused(ask_sign(key, "SHA256", body, size), DENIED, "only TLS");
		assert_refused(ask_sign(key, "SHA256", digest, sizeof digest), DENIED, "only TLS");
		assert_refused(ask_sign(key, "SHA256", good.bytes, good.size + 1), DENIED,
		               "only TLS");
		for (size_t cut = 0; cut < good.size; cut++)
			assert_refused(ask_sign(key, "SHA256", good.bytes, cut), DENIED,
			               "only TLS");
		for (size_t at = 0; at < good.size - sizeof digest; at++) {
			struct text changed = good;

			changed.bytes[at] ^= 0x80;
			assert_refused(sign_text(key, changed), DENIED, "only TLS");
		}
	}
	OPENSSL_free(body);
}

/* TLS 1.2 lets the asker choose nearly every byte of what a server signs. */
static void a_key_exchange_that_is_also_der_is_not_signed(void **state)
{
	struct text text = { .bytes = { [64] = 3, 0, 29, 32 }, .size = 100 };
	uint32_t key = own_key(ROLE_SERVER);

	(void)state;
	assert_int_equal(sign_text(key, text), TLSSEP_STATUS_OK);
	assert_refused(sign_text(own_key(ROLE_CLIENT), text), DENIED, "only TLS");
	memcpy(text.bytes, (uint8_t[]){ 0x30, 98, 0x04, 96 }, 4);
	assert_refused(sign_text(key, text), DENIED, "only TLS");
	memcpy(text.bytes, (uint8_t[]){ 0x30, 0x81, 97, 0x04, 95 }, 5);
	assert_refused(sign_text(key, text), DENIED, "only TLS");
	memcpy(text.bytes, (uint8_t[]){ 0x30, 0x80, 0x04, 94 }, 4);
	assert_refused(sign_text(key, text), DENIED, "only TLS");
}

static void a_transcript_is_signed_only_whole_and_for_a_client(void **state)
{
	/* Empty messages: ClientHello, CertificateRequest and ClientKeyExchange. */
	struct text text = { .bytes = { 1, [4] = 13, [8] = 16 }, .size = 12 };
	uint32_t key = own_key(ROLE_CLIENT);

	(void)state;
	assert_int_equal(sign_text(key, text), TLSSEP_STATUS_OK);
	assert_refused(sign_text(own_key(ROLE_SERVER), text), DENIED, "only TLS");
	for (size_t at = 0; at < text.size; at++) {
		struct text changed = text;

		changed.bytes[at] ^= 0x20;
		assert_refused(sign_text(key, changed), DENIED, "only TLS");
	}
}

static void a_weak_digest_or_none_is_refused(void **state)
{
	static const char *const digests[] = { NULL, "", "NULL", "MD5", "SHA1", "MD5-SHA1" };
	struct text text = certificate_verify(ROLE_SERVER);
	uint32_t key = own_key(ROLE_SERVER);

	(void)state;
	for (size_t i = 0; i < COUNT(digests); i++)
		assert_refused(ask_sign(key, digests[i], text.bytes, text.size), DENIED, "digest");
}

/* But for the one given, which may be 0 for none. */
static void assert_no_number_is_a_key(uint32_t but)
{
	for (uint32_t number = UINT32_MAX - 8; number != 32; number++) {
		if (but && number == but)
			continue;
		assert_refused(sign_text(number, certificate_verify(ROLE_SERVER)), DENIED,
		               "granted");
	}
}

static void a_key_outside_the_context_is_refused(void **state)
{
	char text[3 * PATH_MAX];

	(void)state;
	must(snprintf(text, sizeof text,
	              "programs = ({ profile = \"other\"; identities = ({ name = \"theirs\"; "
	              "certpath = \"%s\"; privkeypath = \"%s\"; }); });",
	              scratch("client.pem").text, scratch("client.key").text));
	configure(text);
	take_over(&(struct rogue){ .profile = "other" });
	assert_int_equal(ask_identities(ROLE_SERVER, NULL, "theirs"), TLSSEP_STATUS_OK);

	take_over(&(struct rogue){ 0 });
	assert_refused(ask_identities(ROLE_SERVER, NULL, "theirs"), IDENTITY, "theirs");
	assert_no_number_is_a_key(own_key(ROLE_SERVER));
}

static void another_users_key_is_refused(void **state)
{
	struct rogue rogue = { .caller = { .mode = TLSSEP_MODE_SETUID, .uid = 61001 } };

	(void)state;
	if (geteuid() != 0)
		skip(); /* In this mode the files must be root's. */
	configure("users = \"61001\";");
	take_over(&rogue);
	assert_int_equal(sign_text(own_key(ROLE_SERVER), certificate_verify(ROLE_SERVER)), 0);

	rogue.caller.uid++;
	take_over(&rogue);
	for (enum role role = 0; role < ROLE_COUNT; role++)
		assert_refused(ask_identities(role, "localhost", NULL), DENIED, "may not use");
	assert_no_number_is_a_key(0);
}

static void no_question_opens_a_path(void **state)
{
	struct path bait = scratch("client.key");
	struct text text = certificate_verify(ROLE_SERVER);
	AUTO_CLOSE int watch = must(inotify_init1(0));

	(void)state;
	must(inotify_add_watch(watch, bait.text, IN_ALL_EVENTS));
	for (enum role role = 0; role < ROLE_COUNT; role++)
		assert_refused(ask_identities(role, bait.text, bait.text), IDENTITY, "");
	assert_refused(ask_sign(own_key(ROLE_SERVER), bait.text, text.bytes, text.size), DENIED,
	               "digest");
	begin(ASK_RULE);
	put_string(&question, bait.text);
	ask();
	take_over(&(struct rogue){ 0 });
	for (uint32_t source = UINT32_MAX - 8; source != 8; source++) {
		question = WORDS(ASK_ANCHORS, 0, source, 0);
		assert_int_not_equal(ask(), TLSSEP_STATUS_OK);
		question = WORDS(ASK_CRLS, 0, source);
		assert_int_not_equal(ask(), TLSSEP_STATUS_OK);
	}
	assert_false(polls(watch, POLLIN, 0));

	own_key(ROLE_CLIENT);
	assert_true(polls(watch, POLLIN, 0));
}

static tlssep_status_t ask_rule(const char *host)
{
	begin(ASK_RULE);
	put_string(&question, host);
	return ask();
}

static void a_source_gives_only_what_it_is_for(void **state)
{
	struct path key = scratch("localhost.key");
	char text[3 * PATH_MAX];

	(void)state;
	must(snprintf(text, sizeof text, "ocsppath = \"%s\"; crlpath = \"%s\";", key.text,
	              key.text));
	configure(text);
	take_over(&(struct rogue){ 0 });
	assert_int_equal(own_identity(ROLE_SERVER).staple.size, 0);
	assert_int_equal(ask_rule("a.test"), TLSSEP_STATUS_OK);

	/* Each kind has numbers of its own, and the policy names one source of each. */
	for (uint32_t source = 0; source < 3; source++) {
		question = WORDS(ASK_ANCHORS, 0, source, 0);
		assert_int_equal(ask(), source == 0 ? TLSSEP_STATUS_OK : TLSSEP_STATUS_DENIED);
		question = WORDS(ASK_CRLS, 0, source);
		assert_int_equal(ask(), source == 0 ? TLSSEP_STATUS_CONFIG : TLSSEP_STATUS_DENIED);
		assert_has(refusal.text, source == 0 ? "no CRL" : "no rule");
	}
}

static struct notice next_notice(void)
{
	uint8_t buffer[REPLY_MAX];
	struct message message = MESSAGE(buffer, sizeof buffer);
	struct notice notice;

	assert_true(polls(keeper, POLLIN, PATIENCE));
	assert_true(message_receive(keeper, &message, NULL, 0));
	assert_int_equal(get_u32(&message), NOTICE_ID);
	assert_true(get_success(&message, &refusal));
	code_notice(DECODER(&message), &notice);
	assert_true(message_done(&message));
	return notice;
}

static void an_idle_keeper_tells_of_a_change_and_withdraws_its_keys(void **state)
{
	uint32_t key = own_key(ROLE_SERVER);
	FILE *policy;

	(void)state;
	assert_int_equal(ask_rule(ANY_HOST), TLSSEP_STATUS_OK);
	policy = fopen(getenv("TLSSEP_CONFIG"), "we");
	assert_non_null(policy);
	fputs("log_socket = \"/dev/null\"; programs = ({ host = \"a.test\"; });", policy);
	must(fclose(policy));
	while (!next_notice().hosts_matter)
		continue;

	assert_refused(sign_text(key, certificate_verify(ROLE_SERVER)), DENIED, "no longer");
	/* A worker that has missed the notice must not get the top level in place of the stanza. */
	assert_refused(ask_rule(ANY_HOST), AGAIN, "depends on the host");
	assert_refused(ask_identities(ROLE_CLIENT, ANY_HOST, NULL), AGAIN, "depends on the host");
}

/* More than the keeper works on at once for one worker. */
static void many_open_questions_are_each_answered_once(void **state)
{
	uint64_t answered = 0;

	(void)state;
	for (uint32_t id = 0; id < 64; id++)
		assert_true(message_send(keeper, &WORDS(ASK_RULE, id, 0), NULL, 0));
	while (answered != UINT64_MAX) {
		uint8_t buffer[REPLY_MAX];
		struct message message = MESSAGE(buffer, sizeof buffer);

		assert_true(receive_answer(keeper, &message, NULL));
		message.at = 0;
		uint32_t id = get_u32(&message);
		assert_true(id < 64 && !(answered >> id & 1) && get_success(&message, &refusal));
		answered |= UINT64_C(1) << id;
	}
}

#define PIN(letter) "sha256//" letter "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="

static tlssep_status_t ask_pin(const char *host, const char *pin)
{
	begin(ASK_PIN);
	put_string(&question, host);
	put_u32(&question, 443);
	put_string(&question, pin);
	return ask();
}

static void a_stored_key_cannot_be_changed_or_kept_under_a_path(void **state)
{
	static const char *const spellings[] = { "a.test", "A.Test.", "a.test:1" };

	(void)state;
	configure("verification = \"first-use\";");
	take_over(&(struct rogue){ 0 });
	assert_int_equal(ask_pin("a.test", PIN("A")), TLSSEP_STATUS_OK);
	for (size_t i = 0; i < COUNT(spellings); i++) {
		assert_int_equal(ask_pin(spellings[i], PIN("B")), TLSSEP_STATUS_OK);
		assert_string_equal(get_string(&answer), PIN("A"));
	}
	assert_int_equal(ask_pin("../a.test", PIN("B")), TLSSEP_STATUS_LOST);
	take_over(&(struct rogue){ 0 });
	assert_int_equal(ask_pin("b.test", PIN("B") "\nmore"), TLSSEP_STATUS_LOST);
}

static void a_method_that_the_policy_does_not_list_is_refused(void **state)
{
	(void)state;
	assert_refused(ask_pin("a.test", PIN("A")), DENIED, "does not list first-use");
	begin(ASK_RESOLVER);
	put_string(&question, "a.test");
	assert_refused(ask(), DENIED, "does not list dane");
}

/* The keeper has logged it, so it did not crash. */
static void assert_cut_off(int log)
{
	assert_int_equal(ask(), TLSSEP_STATUS_LOST);
	assert_logged(log, "malformed question");
	take_over(&(struct rogue){ 0 });
}

static void a_malformed_question_cuts_the_worker_off(void **state)
{
	static const uint32_t reserved[] = { LOG_ERR, LOG_NOTICE, LOG_DEBUG + 1 };
	AUTO_CLOSE int log = open_log();

	(void)state;
	for (uint32_t number = 0; number <= ASK_COUNT; number++) {
		begin(number);
		put_raw(&question, "", 1);
		assert_cut_off(log);
	}
	question = WORDS(ASK_CRLS, NOTICE_ID, 0);
	assert_cut_off(log);
	begin(ASK_RULE);
	message_claim(&question, question.size - question.at);
	assert_cut_off(log);

	question = WORDS(ASK_IDENTITIES, 0, ROLE_COUNT, 0, 0, 0);
	assert_cut_off(log);
	for (size_t i = 0; i < COUNT(reserved); i++) {
		begin(ASK_LOG);
		put_u32(&question, reserved[i]);
		put_string(&question, "at a priority that no worker has");
		assert_cut_off(log);
	}
}

static void a_workers_log_lines_are_marked_and_escaped(void **state)
{
	AUTO_CLOSE int log = open_log();

	(void)state;
	begin(ASK_LOG);
	put_u32(&question, LOG_WARNING);
	put_string(&question, "%n\n<0>forged\033");
	assert_true(message_send(keeper, &question, NULL, 0));
	assert_logged(log, "worker: %n\\x0a<0>forged\\x1b");
}

#define KEEPER_TEST(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		KEEPER_TEST(a_handshake_is_signed),
		KEEPER_TEST(what_is_no_handshake_is_not_signed),
		KEEPER_TEST(a_key_exchange_that_is_also_der_is_not_signed),
		KEEPER_TEST(a_transcript_is_signed_only_whole_and_for_a_client),
		KEEPER_TEST(a_weak_digest_or_none_is_refused),
		KEEPER_TEST(a_key_outside_the_context_is_refused),
		KEEPER_TEST(another_users_key_is_refused),
		KEEPER_TEST(no_question_opens_a_path),
		KEEPER_TEST(a_source_gives_only_what_it_is_for),
		KEEPER_TEST(an_idle_keeper_tells_of_a_change_and_withdraws_its_keys),
		KEEPER_TEST(many_open_questions_are_each_answered_once),
		KEEPER_TEST(a_stored_key_cannot_be_changed_or_kept_under_a_path),
		KEEPER_TEST(a_method_that_the_policy_does_not_list_is_refused),
		KEEPER_TEST(a_malformed_question_cuts_the_worker_off),
		KEEPER_TEST(a_workers_log_lines_are_marked_and_escaped),
	};

	return RUN_TESTS(tests);
}
