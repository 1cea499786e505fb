#include "decorator/keeper/signers.h"

#include "decorator/keeper/answers.h"
#include "decorator/keeper/loans.h"
#include "decorator/keeper/log.h"
#include "decorator/keeper/pool.h"
#include "decorator/keeper/sign.h"
#include "decorator/keeper/state.h"
#include "decorator/process/process.h"

#include <openssl/err.h>
#include <sys/socket.h>

static struct message put_der(struct message *room, const void *object, const ASN1_ITEM *type)
{
	size_t start = room->at;
	int size = ASN1_item_i2d(object, NULL, type);
	uint8_t *place = size > 0 ? message_claim(room, (size_t)size) : NULL;

	if (!place || ASN1_item_i2d(object, &place, type) != size)
		room->bad = true;
	return message_since(room, start);
}

static bool describe(const struct credential *credential, struct message room,
                     struct message *answer, struct error *error)
{
	struct key_description description;

	for (int i = 0; i < sk_X509_num(credential->chain); i++)
		put_der(&room, sk_X509_value(credential->chain, i), ASN1_ITEM_rptr(X509));
	description.chain = message_since(&room, 0);
	description.public_key = put_der(&room, X509_get_X509_PUBKEY(leaf_of(credential)),
	                                 ASN1_ITEM_rptr(X509_PUBKEY));
	code_key_description(ENCODER(answer), &description);
	if (room.bad || answer->bad)
		return fail(error, TLSSEP_STATUS_LIMIT, "the chain exceeds %zu bytes",
		            answer->size);
	return true;
}

/* A script may add a site and reload its server at once, before we have seen the new policy. */
static struct key *take_key(const struct signing_question *question, struct error *error)
{
	bool opening = question->request == SIGNING_OPEN;
	struct key *key = loans_take(&question->key, opening, error);

	if (key || !opening)
		return key;
	state_look_now();
	return loans_take(&question->key, true, error);
}

/* A liar gains what any peer is shown of a key that is granted with signing, and handshakes. */
static bool serve(const struct signing_question *question, struct workspace *workspace,
                  struct message *answer, struct error *error)
{
	const struct signing signing = { question->digest, question->pss, question->message };
	AUTO(key_s) key = take_key(question, error);
	struct signature signature;

	if (!key)
		return false;
	if (key->usage->is_stopped)
		return fail(
			error, TLSSEP_STATUS_DENIED,
			"tlssep disconnect has stopped this key from signing; restart the program");
	key->usage->is_lent = true;
	put_u32(answer, TLSSEP_STATUS_OK);
	if (question->request == SIGNING_OPEN)
		return describe(&key->credential,
		                MESSAGE(workspace->parts, sizeof workspace->parts), answer, error);
	if (!sign_handshake(key, &signing, &signature, error))
		return false;
	put_bytes(answer, signature.bytes, signature.size);
	return true;
}

/* Returns false if the socket is to be closed. A caller that reads no answers is not waited for. */
static bool answer_signer(int socket, struct workspace *workspace)
{
	struct message untrusted = MESSAGE(workspace->question, sizeof workspace->question);
	struct message answer = MESSAGE(workspace->answer, sizeof workspace->answer);
	struct signing_question question = { 0 };
	struct error error;

	if (!message_receive(socket, &untrusted, NULL, MSG_DONTWAIT))
		return false;
	code_signing_question(DECODER(&untrusted), &question);
	if (!message_done(&untrusted)) {
		log_line(LOG_WARNING, "the caller sent a malformed question, and is cut off");
		return false;
	}
	ERR_clear_error();
	if (!serve(&question, workspace, &answer, &error)) {
		log_line(LOG_WARNING, "refused to sign for the caller: %s", error.text);
		answer = MESSAGE(answer.data, answer.size);
		put_error(&answer, &error);
	}
	return message_send_by(socket, &answer, NULL, 0, 0);
}

static void on_question(struct pool_source *signer, void *workspace)
{
	if (answer_signer(signer->fd, workspace)) {
		pool_resume(signer);
		return;
	}
	close(signer->fd);
	free(signer);
}

void signers_adopt(int socket, bool has_room)
{
	struct pool_source *signer = malloc(sizeof *signer);
	struct error error = { TLSSEP_STATUS_LIMIT,
		               "the keeper has no memory or descriptor (RLIMIT_NOFILE) left for "
		               "another process that signs" };

	if (signer && has_room) {
		*signer = (struct pool_source){ socket, on_question };
		if (pool_add(signer))
			return;
	}

	/* The caller can fill this socket and make it block, and we hold the workers' lock. */
	uint8_t buffer[2 * sizeof error];
	struct message refusal = MESSAGE(buffer, sizeof buffer);
	put_error(&refusal, &error);
	(void)!message_send_by(socket, &refusal, NULL, 0, 0);
	close(socket);
	free(signer);
}
