#include "decorator/load/hardware.h"

#include "decorator/load/files.h"
#include "decorator/process/lock.h"

#include <openssl/conf.h>
#include <openssl/err.h>
#include <openssl/store.h>
#include <openssl/ui.h>
#include <string.h>

DEFINE_AUTO(OSSL_LIB_CTX, OSSL_LIB_CTX_free)
DEFINE_AUTO(OSSL_STORE_INFO, OSSL_STORE_INFO_free)
DEFINE_AUTO(UI_METHOD, UI_destroy_method)

/* The file names code to load, so it must be as safe as the policy. */
static bool load_providers(struct hardware *hardware, const char *named, struct error *error)
{
	char path[PATH_MAX];
	AUTO_FILE readable = { 0 };

	if (hardware->library)
		return true;
	char *system = CONF_get1_default_config_file();
	if (!system)
		return fail_memory(error);
	OPENSSL_strlcpy(path, named ?: system, sizeof path);
	OPENSSL_free(system);
	if (!file_read(hardware->store->caller, path, named ? FILE_POLICY : FILE_SYSTEM, &readable,
	               error))
		return false;

	AUTO(OSSL_LIB_CTX) made = OSSL_LIB_CTX_new();
	if (!made || OSSL_LIB_CTX_load_config(made, path) != 1)
		return fail(error, TLSSEP_STATUS_CONFIG, "cannot load the providers in %s: %s",
		            path, openssl_cause());
	hardware->library = TAKE(made);
	return true;
}

struct prompt {
	const char *text; /* of the PIN's file, or NULL */
	bool was_shown;
};

/* The PIN is its file's first line. With no file we refuse, where OpenSSL would ask a terminal. */
static int give_pin(char *to, int capacity, int verify, void *argument)
{
	struct prompt *prompt = argument;
	const char *pin = prompt->text;

	(void)verify;
	prompt->was_shown = true;
	if (!pin)
		return -1;
	if (strncmp(pin, BOM, strlen(BOM)) == 0)
		pin += strlen(BOM);
	size_t size = strcspn(pin, "\r\n");
	if (size == 0 || size > (size_t)capacity)
		return -1;
	memcpy(to, pin, size);
	return (int)size;
}

static EVP_PKEY *load_key(OSSL_LIB_CTX *library, const char *uri, struct prompt *prompt)
{
	AUTO(UI_METHOD) method = UI_UTIL_wrap_read_pem_callback(give_pin, 0);
	EVP_PKEY *key = NULL;

	if (!method)
		return NULL;
	OSSL_STORE_CTX *store =
		OSSL_STORE_open_ex(uri, library, NULL, method, prompt, NULL, NULL, NULL);
	while (store && !key && !OSSL_STORE_eof(store)) {
		AUTO(OSSL_STORE_INFO) object = OSSL_STORE_load(store);

		if (!object)
			break;
		if (OSSL_STORE_INFO_get_type(object) == OSSL_STORE_INFO_PKEY)
			key = OSSL_STORE_INFO_get1_PKEY(object);
	}
	OSSL_STORE_close(store);
	return key;
}

/* Takes the cause from OpenSSL's queue. state is from pin_begin_try(). */
static bool fail_in_device(struct hardware *hardware, const struct pin_version *pin, int state,
                           struct error *error)
{
	const char *cause = ERR_reason_error_string(ERR_peek_error()) ?: "no cause given";

	if (pin && pin_note_failure(&hardware->refusals, pin, state))
		cause = WRONG_PIN;
	ERR_clear_error();
	return fail(error, TLSSEP_STATUS_IDENTITY, "%s", cause);
}

/* Some devices check the PIN as a key is opened, and some as it signs. */
EVP_PKEY *hardware_open(struct hardware *hardware, const struct key_address *address,
                        struct error *error)
{
	struct prompt prompt = { address->pin_text->data, false };
	HOLD(&hardware->lock);
	AUTO_CLOSE int state = -1;

	if (!load_providers(hardware, address->provider_config, error))
		return NULL;
	if (address->pin &&
	    !pin_begin_try(hardware->store, hardware->refusals, address->pin, &state, error))
		return NULL;
	ERR_clear_error();
	EVP_PKEY *key = load_key(hardware->library, address->uri, &prompt);
	if (key)
		return key;

	fail_in_device(hardware, address->pin, state, error);
	if (prompt.was_shown && !prompt.text)
		error_set(error, TLSSEP_STATUS_IDENTITY, "it needs a PIN; set pinpath");
	return NULL;
}

bool hardware_sign(struct hardware *hardware, EVP_PKEY *key, struct pin_version *pin,
                   const struct signing *signing, struct signature *ret, struct error *error)
{
	HOLD(&hardware->lock);
	AUTO_CLOSE int state = -1;

	if (pin && !pin_begin_try(hardware->store, hardware->refusals, pin, &state, error))
		return false;
	ERR_clear_error();
	if (!make_signature(hardware->library, key, signing, ret))
		return fail_in_device(hardware, pin, state, error);
	if (pin)
		pin->has_worked = true;
	return true;
}

void hardware_close(struct hardware *hardware, EVP_PKEY *key)
{
	HOLD(&hardware->lock);
	EVP_PKEY_free(key);
}
