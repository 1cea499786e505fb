/* The calls that move bytes, with the results that GnuTLS would give, and those that we refuse. */
#include "preload/gnutls/adapter.h"

#include <string.h>

/* Every failure is one that gnutls_error_is_fatal() knows, for wget repeats any other for good. */
static int translate(tlssep_status_t status, int transport_error)
{
	switch (status) {
	case TLSSEP_STATUS_OK:
		return 0;
	case TLSSEP_STATUS_AGAIN:
		return errno == EINTR ? GNUTLS_E_INTERRUPTED : GNUTLS_E_AGAIN;
	case TLSSEP_STATUS_NETWORK:
		return transport_error;
	case TLSSEP_STATUS_TRUNCATED:
		return GNUTLS_E_PREMATURE_TERMINATION;
	case TLSSEP_STATUS_CLOSED:
	case TLSSEP_STATUS_FORKED:
		return GNUTLS_E_INVALID_SESSION;
	case TLSSEP_STATUS_UNTRUSTED:
	case TLSSEP_STATUS_DENIED:
		return GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR;
	case TLSSEP_STATUS_REFUSED:
		return GNUTLS_E_FATAL_ALERT_RECEIVED;
	case TLSSEP_STATUS_PROTOCOL:
		return GNUTLS_E_UNEXPECTED_PACKET;
	default:
		return GNUTLS_E_INTERNAL_ERROR;
	}
}

static struct tunnel *open_tunnel(gnutls_session_t real)
{
	struct session *session = session_of(real);

	return session && session->tunnel.stage == STAGE_OPEN ? &session->tunnel : NULL;
}

HOOK int gnutls_handshake(gnutls_session_t real)
{
	struct session *session = session_of(real);

	if (!session)
		return GNUTLS_E_INVALID_SESSION;
	if (session->tunnel.stage == STAGE_OPEN) {
		complain_unsupported("a second handshake on one session");
		return GNUTLS_E_UNIMPLEMENTED_FEATURE;
	}
	if (session->tunnel.stage == STAGE_NEW)
		session_start(session);
	int result = translate(tunnel_handshake(&session->tunnel), GNUTLS_E_PULL_ERROR);
	if (result == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR && session->verify_status == ~0U)
		session->verify_status = GNUTLS_CERT_INVALID;
	return result;
}

HOOK ssize_t gnutls_record_recv(gnutls_session_t real, void *data, size_t size)
{
	struct tunnel *tunnel = open_tunnel(real);
	size_t done;

	if (!tunnel)
		return GNUTLS_E_INVALID_SESSION;
	tlssep_status_t status = tunnel_read(tunnel, data, size, READ_ONE_RECORD, &done);
	return translate(status, GNUTLS_E_PULL_ERROR) ?: (ssize_t)done;
}

static ssize_t hold_back(struct session *session, const void *data, size_t size)
{
	if (size == 0)
		return 0;
	uint8_t *grown = realloc(session->held, session->held_size + size);

	if (!grown)
		return GNUTLS_E_MEMORY_ERROR;
	memcpy(grown + session->held_size, data, size);
	session->held = grown;
	session->held_size += size;
	return (ssize_t)size;
}

HOOK ssize_t gnutls_record_send(gnutls_session_t real, const void *data, size_t size)
{
	struct session *session = session_of(real);
	size_t done;

	if (!session || session->tunnel.stage != STAGE_OPEN)
		return GNUTLS_E_INVALID_SESSION;
	if (session->corked)
		return hold_back(session, data, size);
	tlssep_status_t status = tunnel_write(&session->tunnel, data, size, true, &done);
	return translate(status, GNUTLS_E_PUSH_ERROR) ?: (ssize_t)done;
}

HOOK void gnutls_record_cork(gnutls_session_t real)
{
	struct session *session = session_of(real);

	if (session)
		session->corked = true;
}

HOOK size_t gnutls_record_check_corked(gnutls_session_t real)
{
	const struct session *session = session_of(real);

	return session ? session->held_size : 0;
}

HOOK int gnutls_record_uncork(gnutls_session_t real, unsigned int flags)
{
	struct session *session = session_of(real);
	size_t done = 0;

	if (!session)
		return GNUTLS_E_INVALID_SESSION;
	while (session->held_size > 0 && done == 0) {
		tlssep_status_t status = tunnel_write(&session->tunnel, session->held,
		                                      session->held_size, false, &done);
		if (status != TLSSEP_STATUS_OK &&
		    (status != TLSSEP_STATUS_AGAIN || !(flags & GNUTLS_RECORD_WAIT)))
			return translate(status, GNUTLS_E_PUSH_ERROR);
	}
	free(TAKE(session->held));
	session->held_size = 0;
	session->corked = false;
	return (int)done;
}

HOOK size_t gnutls_record_check_pending(gnutls_session_t real)
{
	struct tunnel *tunnel = open_tunnel(real);

	return tunnel ? tunnel_pending(tunnel) : 0;
}

HOOK int gnutls_record_get_direction(gnutls_session_t real)
{
	const struct session *session = session_of(real);

	return session && session->tunnel.wants_write;
}

HOOK int gnutls_bye(gnutls_session_t real, gnutls_close_request_t how)
{
	struct tunnel *tunnel = open_tunnel(real);
	uint8_t discarded[4096];

	if (!tunnel)
		return GNUTLS_E_INVALID_SESSION;
	int result = translate(tunnel_shutdown(tunnel), GNUTLS_E_PUSH_ERROR);
	for (size_t size = 1; result == 0 && how == GNUTLS_SHUT_RDWR && size > 0;)
		result = translate(tunnel_read(tunnel, discarded, sizeof discarded, 0, &size),
		                   GNUTLS_E_PULL_ERROR);
	return result;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* Which alert it was stays in the decorator, and we have printed it. */
HOOK gnutls_alert_description_t gnutls_alert_get(gnutls_session_t real)
{
	return GNUTLS_A_HANDSHAKE_FAILURE;
}

/* Alerts are the decorator's to send. Programs try after any failure, so we do not complain. */
HOOK int gnutls_alert_send(gnutls_session_t real, gnutls_alert_level_t level,
                           gnutls_alert_description_t alert)
{
	return GNUTLS_E_UNIMPLEMENTED_FEATURE;
}

HOOK int gnutls_alert_send_appropriate(gnutls_session_t real, int error)
{
	return GNUTLS_E_UNIMPLEMENTED_FEATURE;
}

#define REFUSE(type, name, ...) \
	HOOK type name(__VA_ARGS__) \
	{ \
		complain_unsupported(#name); \
		return GNUTLS_E_UNIMPLEMENTED_FEATURE; \
	}

REFUSE(int, gnutls_rehandshake, gnutls_session_t real)
REFUSE(int, gnutls_reauth, gnutls_session_t real, unsigned int flags)
REFUSE(int, gnutls_session_key_update, gnutls_session_t real, unsigned flags)
REFUSE(int, gnutls_heartbeat_ping, gnutls_session_t real, size_t size, unsigned int tries,
       unsigned int flags)
REFUSE(ssize_t, gnutls_record_send2, gnutls_session_t real, const void *data, size_t size,
       size_t padding, unsigned flags)
REFUSE(ssize_t, gnutls_record_send_range, gnutls_session_t real, const void *data, size_t size,
       const gnutls_range_st *range)
REFUSE(ssize_t, gnutls_record_send_early_data, gnutls_session_t real, const void *data, size_t size)
REFUSE(ssize_t, gnutls_record_recv_early_data, gnutls_session_t real, void *data, size_t size)
REFUSE(ssize_t, gnutls_record_recv_seq, gnutls_session_t real, void *data, size_t size,
       unsigned char *sequence)
REFUSE(ssize_t, gnutls_record_recv_packet, gnutls_session_t real, gnutls_packet_t *packet)
