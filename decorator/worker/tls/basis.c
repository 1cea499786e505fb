#include "decorator/worker/tls/basis.h"

#include "decorator/status/tally.h"
#include "decorator/worker/verify/names.h"

#include <stdio.h>
#include <string.h>

_Static_assert(COUNT_FAILED + TLSSEP_STATUS_CANCELLED < COUNTERS, "each status has a counter");

static void count_success(const struct tls *tls)
{
	tally_add(SSL_session_reused(tls->ssl) ? COUNT_RESUMED : COUNT_FULL, 1);
	tally_add(SSL_version(tls->ssl) >= TLS1_3_VERSION ? COUNT_TLS13 : COUNT_TLS12, 1);
	if (strcasestr(tls->basis.group, "MLKEM"))
		tally_add(COUNT_POST_QUANTUM, 1);
}

bool basis_note_success(struct tls *tls, const char *peer_name, const char *group,
                        struct error *error)
{
	const struct handshake *handshake = tls->handshake;
	struct basis *basis = &tls->basis;

	if (handshake->verification.explanation)
		return true;
	basis->peer_name = strdup(peer_name ?: "");
	if (!basis->peer_name)
		return fail_memory(error);
	basis->is_server = SSL_is_server(tls->ssl);
	basis->remote = handshake->remote;
	basis->version = SSL_get_version(tls->ssl);
	(void)snprintf(basis->group, sizeof basis->group, "%s", group ?: "");

	/* A session is resumed only with the identities that its full handshake offered. */
	if (SSL_session_reused(tls->ssl))
		basis_note_identities(tls, &handshake->identities);
	count_success(tls);
	return true;
}

void basis_note_failure(const struct tls *tls)
{
	tlssep_status_t cause = tls->handshake->failure;

	if (tls->handshake->verification.explanation)
		return;
	/* Nothing has failed, so the program has closed the connection or gone. */
	if (cause == TLSSEP_STATUS_OK)
		cause = TLSSEP_STATUS_CANCELLED;
	tally_add((enum counter)(COUNT_FAILED + cause), 1);
}

void basis_note_identities(struct tls *tls, const struct identities_answer *identities)
{
	for (size_t i = 0; i < identities->count; i++)
		tls->basis.identities[i] = identities->item[i].identity;
}

bool basis_has_identity(const struct tls *tls, uint32_t identity)
{
	for (size_t i = 0; i < COUNT(tls->basis.identities); i++)
		if (tls->basis.identities[i] == identity)
			return true;
	return false;
}

bool basis_has_peer(const struct tls *tls, const char *name)
{
	const char *verified = tls->basis.peer_name;
	char found[TLSSEP_MAX_NAME_SIZE];
	struct error ignored;
	struct host host;

	if (!verified)
		return false;
	if (strcmp(verified, name) == 0)
		return true;
	if (!tls->basis.is_server)
		return host_parse(name, &host, &ignored) && strcmp(verified, host.name) == 0;
	X509 *client = tls->ssl ? SSL_get0_peer_certificate(tls->ssl) : NULL;
	return client && check_client_name(client, name, found, &ignored);
}
