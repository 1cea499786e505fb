/* The keeper's start-up, and a thread for each worker that the spawner introduces. */
#include "decorator/keeper/keeper.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

/* OpenSSL keeps the private parts of keys here: locked if limits allow, and wiped when freed. */
#define SECURE_HEAP ((size_t)8 * 1024 * 1024)
#define THREAD_STACK ((size_t)1024 * 1024)

struct served served;
static bool is_keeper;

/* A liar picks its program and profile. They select a stanza, and grant nothing. */
static void read_greeting_or_die(void)
{
	static uint8_t buffer[REQUEST_MAX];
	struct message untrusted = MESSAGE(buffer, sizeof buffer);
	const char *bound = served.caller.bound_profile;

	if (!message_receive(CONTEXT_FD, &untrusted, NULL, 0))
		die_errno("cannot read the greeting");
	uint32_t version = get_u32(&untrusted);
	if (version != PROTOCOL_VERSION)
		die(TLSSEP_STATUS_VERSION,
		    "the library speaks protocol %u and the decorator %d; restart the program",
		    version, PROTOCOL_VERSION);
	served.program = get_string(&untrusted);
	served.profile = get_string(&untrusted);
	if (!message_done(&untrusted))
		die(TLSSEP_STATUS_INVALID, "the greeting is malformed");

	if (bound && served.profile && strcmp(served.profile, bound) != 0)
		die(TLSSEP_STATUS_DENIED, "this socket serves only the profile \"%s\"", bound);
	served.profile = bound ?: served.profile;
}

static void answer_greeting_or_die(void)
{
	const struct stanza *stanza = state_stanza(NULL, &(struct error){ 0 });
	uint32_t buffer[3];
	struct message welcome = MESSAGE(buffer, sizeof buffer);

	put_u32(&welcome, TLSSEP_STATUS_OK);
	put_u32(&welcome, served.caller.mode);
	put_u32(&welcome, stanza && stanza->exempt_from_run);
	if (!message_send(CONTEXT_FD, &welcome, NULL, 0) || send(KEEPER_FD, "", 1, 0) != 1)
		die_errno("cannot answer the greeting");
	close(CONTEXT_FD);
}

static _Atomic int threads = 1;

/* The last thread takes the process with it, without running any library's exit handlers. */
static void count_threads(int change)
{
	if (atomic_fetch_add(&threads, change) + change == 0)
		_exit(0);
}

static void *run_thread(void *argument)
{
	int socket = (int)(intptr_t)argument;

	answer_worker(socket);
	close(socket);
	count_threads(-1);
	return NULL;
}

/* If this fails the socket closes, and the worker tells the application. */
static void adopt_worker(int *socket)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	count_threads(1);
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	if (pthread_create(&thread, &attributes, run_thread, (void *)(intptr_t)*socket) == 0)
		take_fd(socket);
	else
		count_threads(-1);
	pthread_attr_destroy(&attributes);
}

/* OpenSSL's decoders free unwiped copies of a key, outside its secure heap.  */
static void free_wiped(void *block, const char *file, int line)
{
	(void)file, (void)line;
	if (block && is_keeper)
		explicit_bzero(block, malloc_usable_size(block));
	free(block);
}

void keeper_hook_free(void)
{
	CRYPTO_set_mem_functions(NULL, NULL, free_wiped);
}

void keeper_run(const struct caller *caller)
{
	struct error error;

	is_keeper = true;
	served.caller = *caller;
	enter_sandbox_or_die(SANDBOX_KEEPER);

	CRYPTO_secure_malloc_init(SECURE_HEAP, 64);
	log_prepare();
	read_greeting_or_die();
	if (!state_load(&error))
		die(error.status, "%s", error.text);
	log_forbidden_calls();
	const struct strings *devices = &state_config()->globals.devices;
	confine_files_or_die(store_prepare(state_config()), devices->item, devices->count);
	answer_greeting_or_die();

	for (int socket; descriptor_receive(KEEPER_FD, &socket); close_fd(&socket))
		if (socket >= 0)
			adopt_worker(&socket);
	count_threads(-1);
	for (;;)
		poll(NULL, 0, -1);
}
