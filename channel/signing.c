#include "channel/signing.h"

#include <string.h>

void code_signing_question(struct codec codec, struct signing_question *question)
{
	struct key_name *key = &question->key;

	code_u32(codec, &question->request);
	code_bool(codec, &key->client);
	code_string(codec, &key->identity);
	code_bytes(codec, &key->public_key);
	code_require(codec, !key->identity || strlen(key->identity) < TLSSEP_MAX_NAME_SIZE);
	if (question->request == SIGNING_OPEN)
		return;

	code_string(codec, &question->digest);
	code_bool(codec, &question->pss);
	code_bytes(codec, &question->message);
	code_require(codec, question->request == SIGNING_SIGN && key->public_key.size > 0);
}

void code_key_description(struct codec codec, struct key_description *description)
{
	code_bytes(codec, &description->public_key);
	code_bytes(codec, &description->chain);
}
