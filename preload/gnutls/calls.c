/* The calls that shake hands and move bytes, with the results that GnuTLS would give. */
#include "preload/gnutls/start.h"
#include "preload/transfer.h"

#include <string.h>

/* Every failure must be fatal to gnutls_error_is_fatal(), or wget repeats the call for ever. */
static int translate(tlssep_status_t status, int transport_error)
{
	switch (status) {
	case TLSSEP_STATUS_OK:
		return 0;
	case TLSSEP_STATUS_AGAIN:
		return errno == EINTR ? GNUTLS_E_INTERRUPTED : GNUTLS_E_AGAIN;
	case TLSSEP_STATUS_NETWORK:
		return errno == ETIME ? GNUTLS_E_TIMEDOUT : transport_error;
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
	if (result == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR) {
		if (session->verify_status == NOT_VERIFIED)
			session->verify_status = GNUTLS_CERT_INVALID;
		return session->verify_error ? session->verify_error : result;
	}
	if (result == 0 && session->on_ticket) {
		const gnutls_datum_t nothing = { (unsigned char *)"", 0 };

		session->on_ticket(real, GNUTLS_HANDSHAKE_NEW_SESSION_TICKET, GNUTLS_HOOK_POST,
		                   true, &nothing);
	}
	return result;
}

HOOK ssize_t gnutls_record_recv(gnutls_session_t real, void *data, size_t size)
{
	struct tunnel *tunnel = open_tunnel(real);
	size_t done;

	if (!tunnel)
		return GNUTLS_E_INVALID_SESSION;
	if (!data || size == 0)
		return GNUTLS_E_INVALID_REQUEST;
	tlssep_status_t status = tunnel_read(tunnel, data, size, READ_ONE_RECORD, &done);
	if (status != TLSSEP_STATUS_OK)
		return translate(status, GNUTLS_E_PULL_ERROR);
	return (ssize_t)done;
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
	if (status != TLSSEP_STATUS_OK)
		return translate(status, GNUTLS_E_PUSH_ERROR);
	return (ssize_t)done;
}

#if GNUTLS_VERSION_NUMBER >= 0x030705
/* Sends from *offset and advances that, or without an offset from the file's own position. */
HOOK ssize_t gnutls_record_send_file(gnutls_session_t real, int fd, off_t *offset, size_t size)
{
	off_t start = offset ? *offset : lseek(fd, 0, SEEK_CUR);
	uint8_t chunk[16384];
	size_t sent = 0;
	ssize_t result = 0;

	while (sent < size) {
		ssize_t got = pread(fd, chunk, MIN(size - sent, sizeof chunk), start + (off_t)sent);

		if (got <= 0) {
			result = got < 0 ? GNUTLS_E_FILE_ERROR : 0;
			break;
		}
		result = gnutls_record_send(real, chunk, (size_t)got);
		if (result < 0)
			break;
		sent += (size_t)result;
	}
	if (sent == 0)
		return result;
	if (offset)
		*offset = start + (off_t)sent;
	else
		lseek(fd, start + (off_t)sent, SEEK_SET);
	return (ssize_t)sent;
}
#endif

/* Records that the decorator has made cannot be taken back, so none is discarded. */
HOOK size_t gnutls_record_discard_queued(gnutls_session_t real)
{
	const struct tunnel *tunnel = open_tunnel(real);

	if (tunnel && tunnel->accepted > 0)
		complain_unsupported("gnutls_record_discard_queued");
	return 0;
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

	return session && session->tunnel.pump.wants_write;
}

HOOK int gnutls_bye(gnutls_session_t real, gnutls_close_request_t how)
{
	struct tunnel *tunnel = open_tunnel(real);
	uint8_t discarded[4096];
	size_t size;

	if (!tunnel)
		return GNUTLS_E_INVALID_SESSION;
	int result = translate(tunnel_shutdown(tunnel), GNUTLS_E_PUSH_ERROR);
	if (result < 0 || how != GNUTLS_SHUT_RDWR)
		return result;
	do {
		tlssep_status_t status = tunnel_read(tunnel, discarded, sizeof discarded, 0, &size);

		result = translate(status, GNUTLS_E_PULL_ERROR);
	} while (result == 0 && size > 0);
	return result;
}
