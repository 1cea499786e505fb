/* Sessions and credentials: their lives, and the settings that we cannot read back. */
#include "preload/gnutls/objects.h"

#include "preload/table.h"

#include <string.h>

static struct table sessions, all_credentials;

struct session *session_of(gnutls_session_t real)
{
	return table_find(&sessions, (uintptr_t)real);
}

struct credentials *credentials_of(gnutls_certificate_credentials_t real)
{
	return table_find(&all_credentials, (uintptr_t)real);
}

struct credentials *session_credentials(const struct session *session)
{
	void *real = NULL;

	REAL(gnutls_credentials_get)(session->real, GNUTLS_CRD_CERTIFICATE, &real);
	return credentials_of(real);
}

int give_copy(const void *data, size_t size, gnutls_datum_t *ret)
{
	gnutls_alloc_function allocate = *REAL(gnutls_malloc);

	*ret = (gnutls_datum_t){ allocate(size), (unsigned)size };
	if (!ret->data)
		return GNUTLS_E_MEMORY_ERROR;
	memcpy(ret->data, data, size);
	return 0;
}

void release(void *allocated)
{
	gnutls_free_function deallocate = *REAL(gnutls_free);

	deallocate(allocated);
}

HOOK int gnutls_init(gnutls_session_t *ret, unsigned int flags)
{
	int result = REAL(gnutls_init)(ret, flags);

	if (result < 0)
		return result;
	struct session *session = malloc(sizeof *session);
	if (session) {
		*session = (struct session){ .real = *ret,
			                     .flags = flags,
			                     .verify_status = NOT_VERIFIED };
		tunnel_init(&session->tunnel);
	}
	if (session && table_add(&sessions, session))
		return result;
	free(session);
	REAL(gnutls_deinit)(TAKE(*ret));
	return GNUTLS_E_MEMORY_ERROR;
}

HOOK void gnutls_deinit(gnutls_session_t real)
{
	AUTO_FREE struct session *session = table_remove(&sessions, (uintptr_t)real);

	if (session) {
		tunnel_done(&session->tunnel);
		free(session->held);
		free(session->server_name);
	}
	REAL(gnutls_deinit)(real);
}

HOOK int gnutls_certificate_allocate_credentials(gnutls_certificate_credentials_t *ret)
{
	int result = REAL(gnutls_certificate_allocate_credentials)(ret);

	if (result < 0)
		return result;
	struct credentials *credentials = malloc(sizeof *credentials);
	if (credentials)
		*credentials = (struct credentials){ .real = *ret };
	if (credentials && table_add(&all_credentials, credentials))
		return result;
	free(credentials);
	REAL(gnutls_certificate_free_credentials)(TAKE(*ret));
	return GNUTLS_E_MEMORY_ERROR;
}

void credentials_forget(gnutls_certificate_credentials_t real)
{
	free(table_remove(&all_credentials, (uintptr_t)real));
}

HOOK int gnutls_server_name_set(gnutls_session_t real, gnutls_server_name_type_t type,
                                const void *name, size_t size)
{
	struct session *session = session_of(real);
	int result = REAL(gnutls_server_name_set)(real, type, name, size);

	if (result < 0 || !session)
		return result;
	free(TAKE(session->server_name));
	if (size == 0)
		return result;
	session->server_name = strndup(name, size);
	return session->server_name ? result : GNUTLS_E_MEMORY_ERROR;
}

HOOK int gnutls_alpn_set_protocols(gnutls_session_t real, const gnutls_datum_t *protocols,
                                   unsigned count, unsigned flags)
{
	struct session *session = session_of(real);
	struct alpn alpn = { "" };

	(void)flags;
	for (unsigned i = 0; i < count; i++)
		if (!alpn_add(&alpn, protocols[i].data, protocols[i].size))
			return GNUTLS_E_INVALID_REQUEST;
	if (!session)
		return GNUTLS_E_INVALID_SESSION;
	session->alpn = alpn;
	return 0;
}

/* Sets of versions and of ciphers are bit masks. The numbers that matter to us are all below 64. */
static uint64_t bit(unsigned number)
{
	return number < 64 ? (uint64_t)1 << number : 0;
}

static uint64_t missing_from(const unsigned *list, int count)
{
	uint64_t missing = UINT64_MAX;

	for (int i = 0; i < count; i++)
		missing &= ~bit(list[i]);
	return missing;
}

bool session_refuses_cipher(const struct session *session, gnutls_cipher_algorithm_t cipher)
{
	return session->refused_ciphers & bit(cipher);
}

HOOK int gnutls_priority_set(gnutls_session_t real, gnutls_priority_t priority)
{
	struct session *session = session_of(real);
	int result = REAL(gnutls_priority_set)(real, priority);
	const unsigned *list;

	if (result < 0 || !session)
		return result;
	int count = REAL(gnutls_priority_protocol_list)(priority, &list);
	session->refuses_tls12 = missing_from(list, count) & bit(GNUTLS_TLS1_2);
	session->refuses_tls13 = missing_from(list, count) & bit(GNUTLS_TLS1_3);
	count = REAL(gnutls_priority_cipher_list)(priority, &list);
	session->refused_ciphers = missing_from(list, count);
	return result;
}

static int set_priority_text(gnutls_session_t real, const char *text, const char **fault,
                             unsigned flags)
{
	gnutls_priority_t priority;
	int result = REAL(gnutls_priority_init2)(&priority, text, fault, flags);

	if (result < 0)
		return result;
	result = gnutls_priority_set(real, priority);
	REAL(gnutls_priority_deinit)(priority);
	return result;
}

HOOK int gnutls_priority_set_direct(gnutls_session_t real, const char *text, const char **fault)
{
	return set_priority_text(real, text, fault, 0);
}

HOOK int gnutls_set_default_priority(gnutls_session_t real)
{
	return set_priority_text(real, NULL, NULL, 0);
}

HOOK int gnutls_set_default_priority_append(gnutls_session_t real, const char *text,
                                            const char **fault, unsigned flags)
{
	(void)flags;
	return set_priority_text(real, text, fault, GNUTLS_PRIORITY_INIT_DEF_APPEND);
}

/*
 * The session itself stays in the decorator. A program that saves it gets the tunnel's token,
 * behind a mark that GnuTLS would refuse.
 */
struct saved_session {
	char mark[8];
	uintptr_t token;
};

static const struct saved_session blank = { .mark = "tlssep" };

HOOK int gnutls_session_get_data(gnutls_session_t real, void *data, size_t *size)
{
	const struct session *session = session_of(real);
	struct saved_session saved = blank;
	size_t room = *size;

	if (!session)
		return GNUTLS_E_INVALID_SESSION;
	saved.token = session->tunnel.token;
	*size = sizeof saved;
	if (room < sizeof saved)
		return GNUTLS_E_SHORT_MEMORY_BUFFER;
	if (data)
		memcpy(data, &saved, sizeof saved);
	return 0;
}

HOOK int gnutls_session_get_data2(gnutls_session_t real, gnutls_datum_t *ret)
{
	struct saved_session saved;
	size_t size = sizeof saved;
	int result = gnutls_session_get_data(real, &saved, &size);

	return result < 0 ? result : give_copy(&saved, size, ret);
}

HOOK int gnutls_session_set_data(gnutls_session_t real, const void *data, size_t size)
{
	struct session *session = session_of(real);
	struct saved_session saved;

	if (!session || !data || size != sizeof saved)
		return 0;
	memcpy(&saved, data, size);
	if (memcmp(saved.mark, blank.mark, sizeof blank.mark) == 0)
		session->saved_token = saved.token;
	return 0;
}

/* We see no handshake messages, but we tell a program that waits for a ticket to save. */
HOOK void gnutls_handshake_set_hook_function(gnutls_session_t real, unsigned int type, int when,
                                             gnutls_handshake_hook_func function)
{
	struct session *session = session_of(real);
	bool wants_ticket = type == GNUTLS_HANDSHAKE_NEW_SESSION_TICKET && when == GNUTLS_HOOK_POST;

	if (session)
		session->on_ticket = wants_ticket ? function : NULL;
}
