/* The calls that cannot be served. Each prints a line, and fails if it has a way to. */
#include "preload/gnutls/objects.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* We do not learn the alert's number, but we have printed its name. */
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
REFUSE(int, gnutls_heartbeat_pong, gnutls_session_t real, unsigned int flags)
REFUSE(int, gnutls_session_ticket_send, gnutls_session_t real, unsigned count, unsigned flags)
REFUSE(int, gnutls_prf, gnutls_session_t real, size_t label_size, const char *label,
       int server_first, size_t extra_size, const char *extra, size_t size, char *out)
REFUSE(int, gnutls_prf_raw, gnutls_session_t real, size_t label_size, const char *label,
       size_t seed_size, const char *seed, size_t size, char *out)
REFUSE(int, gnutls_record_get_state, gnutls_session_t real, unsigned reading,
       gnutls_datum_t *mac_key, gnutls_datum_t *iv, gnutls_datum_t *key, unsigned char sequence[8])
REFUSE(int, gnutls_record_set_state, gnutls_session_t real, unsigned reading,
       const unsigned char sequence[8])

/* A program asks this before it calls gnutls_record_send_range(). */
HOOK unsigned gnutls_record_can_use_length_hiding(gnutls_session_t real)
{
	return 0;
}

HOOK void gnutls_session_get_master_secret(gnutls_session_t real, gnutls_datum_t *ret)
{
	complain_unsupported("gnutls_session_get_master_secret");
	*ret = (gnutls_datum_t){ (unsigned char *)"", 0 };
}

#if GNUTLS_VERSION_NUMBER >= 0x030608
REFUSE(int, gnutls_prf_early, gnutls_session_t real, size_t label_size, const char *label,
       size_t context_size, const char *context, size_t size, char *out)
#endif

#if GNUTLS_VERSION_NUMBER >= 0x030700
REFUSE(int, gnutls_handshake_write, gnutls_session_t real, gnutls_record_encryption_level_t level,
       const void *data, size_t size)

/* This cannot fail, so the handshake does. */
HOOK void gnutls_handshake_set_read_function(gnutls_session_t real,
                                             gnutls_handshake_read_func function)
{
	struct session *session = session_of(real);

	if (session)
		session->unsupported = function ? "QUIC" : NULL;
}
#endif
