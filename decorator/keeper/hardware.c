/* Keys that stay in a device, behind a provider that the administrator has configured. */
#include "decorator/keeper/keeper.h"

#include <openssl/conf.h>
#include <openssl/store.h>
#include <openssl/ui.h>
#include <pthread.h>
#include <string.h>

DEFINE_AUTO(OSSL_LIB_CTX, OSSL_LIB_CTX_free)
DEFINE_AUTO(OSSL_STORE_INFO, OSSL_STORE_INFO_free)
DEFINE_AUTO(UI_METHOD, UI_destroy_method)

/* Providers of devices are not all safe for threads. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static OSSL_LIB_CTX *library; /* apart from the system's, which was loaded before a fork */
static char providers_path[PATH_MAX];

void hardware_prepare(const struct config *config)
{
	OPENSSL_strlcpy(providers_path, config->globals.provider_config ?: "",
	                sizeof providers_path);
}

OSSL_LIB_CTX *hardware_enter(const struct key *key)
{
	if (!key->in_hardware)
		return NULL;
	pthread_mutex_lock(&lock);
	return library;
}

void hardware_leave(const struct key *key)
{
	if (key->in_hardware)
		pthread_mutex_unlock(&lock);
}

/* The file names code to load, so it must be as safe as the policy. */
static bool load_providers(struct error *error)
{
	if (library)
		return true;
	AUTO_FREE char *system = CONF_get1_default_config_file();
	const char *path = *providers_path ? providers_path : system;

	if (!path)
		return fail_memory(error);
	AUTO_CLOSE int fd = file_open(path, *providers_path ? FILE_POLICY : FILE_SYSTEM, error);
	if (fd < 0)
		return false;
	AUTO(OSSL_LIB_CTX) made = OSSL_LIB_CTX_new();
	if (!made || !OSSL_LIB_CTX_load_config(made, path))
		return fail(error, TLSSEP_STATUS_CONFIG, "cannot load the providers in %s: %s",
		            path, openssl_cause());
	library = TAKE(made);
	return true;
}

struct pin_file {
	struct file file;
	bool wanted;
};

/* The PIN is its file's first line. With no file we refuse, where OpenSSL would prompt. */
static int give_pin(char *to, int capacity, int verify, void *argument)
{
	struct pin_file *source = argument;
	const char *pin = source->file.data;

	(void)verify;
	source->wanted = true;
	if (pin && strncmp(pin, BOM, strlen(BOM)) == 0)
		pin += strlen(BOM);
	size_t size = pin ? strcspn(pin, "\r\n") : 0;
	if (size == 0 || size > (size_t)capacity)
		return -1;
	memcpy(to, pin, size);
	return (int)size;
}

static EVP_PKEY *load_key(const char *uri, struct pin_file *pin)
{
	AUTO(UI_METHOD) prompt = UI_UTIL_wrap_read_pem_callback(give_pin, 0);
	OSSL_STORE_CTX *store =
		prompt ? OSSL_STORE_open_ex(uri, library, NULL, prompt, pin, NULL, NULL, NULL)
		       : NULL;
	EVP_PKEY *key = NULL;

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

/* A provider may keep a wrapped key in a file, which must be as safe as any other key's. */
static bool check_key_file(const char *uri, struct error *error)
{
	AUTO_FILE file = { 0 };

	return strncmp(uri, "file:", 5) != 0 || file_read(uri + 5, FILE_SECRET, &file, error);
}

EVP_PKEY *hardware_open(const struct identity *identity, struct error *error)
{
	AUTO_FILE file = { 0 };
	EVP_PKEY *key = NULL;

	if (!check_key_file(identity->privkeypath, error))
		return NULL;
	if (identity->pinpath && !file_read(identity->pinpath, FILE_SECRET, &file, error))
		return NULL;
	struct pin_file pin = { file, false };

	pthread_mutex_lock(&lock);
	if (load_providers(error) && !(key = load_key(identity->privkeypath, &pin)))
		error_set(error, TLSSEP_STATUS_IDENTITY,
		          "no provider could open the hardware key of %s: %s", identity->certpath,
		          pin.wanted && !file.data ? "it needs a PIN; set pinpath"
		                                   : openssl_cause());
	pthread_mutex_unlock(&lock);
	return key;
}
