#include "decorator/keeper/greeting.h"

#include "channel/socket.h"
#include "decorator/keeper/log.h"
#include "decorator/policy/select.h"
#include "decorator/process/process.h"

#include <string.h>
#include <sys/socket.h>

/*
 * We never write to the caller's standard error, which may be a file that only our user can write.
 * This must be a packet socket whose other end has no name, so it leads to no service.
 */
static void take_log_socket_or_die(struct fds *fds)
{
	struct sockaddr_storage peer = { .ss_family = AF_UNSPEC };
	socklen_t size = sizeof peer;

	if (fds->count == 0)
		return;
	if (socket_option(fds->fd[0], SO_TYPE) != SOCK_SEQPACKET ||
	    getpeername(fds->fd[0], (struct sockaddr *)&peer, &size) < 0 ||
	    peer.ss_family != AF_UNIX || size != sizeof peer.ss_family)
		die(TLSSEP_STATUS_INVALID, "log_socket is not one end of a SOCK_SEQPACKET pair");
	log_fall_back_on(take_fd(&fds->fd[0]));
}

void read_greeting_or_die(const struct caller *caller, struct program *ret)
{
	static uint8_t buffer[REQUEST_MAX];
	struct message untrusted = MESSAGE(buffer, sizeof buffer);
	const char *bound = caller->bound_profile;
	AUTO_FDS fds = { .count = 0 };

	if (!message_receive(CONTEXT_FD, &untrusted, &fds, 0))
		die_errno("cannot read the greeting");
	uint32_t version = get_u32(&untrusted);
	if (version != PROTOCOL_VERSION)
		die(TLSSEP_STATUS_VERSION,
		    "the library speaks protocol %u and the decorator %d; restart the program",
		    version, PROTOCOL_VERSION);
	ret->path = get_string(&untrusted);
	ret->profile = get_string(&untrusted);
	if (!message_done(&untrusted))
		die(TLSSEP_STATUS_INVALID, "the greeting is malformed");
	take_log_socket_or_die(&fds);

	if (bound && ret->profile && strcmp(ret->profile, bound) != 0)
		die(TLSSEP_STATUS_DENIED, "this socket serves only the profile \"%s\"", bound);
	ret->profile = bound ?: ret->profile;
}

void answer_greeting_or_die(const struct caller *caller, const struct config *config)
{
	const struct stanza *stanza = select_stanza(config, NULL, &(struct error){ 0 });
	uint32_t buffer[3];
	struct message welcome = MESSAGE(buffer, sizeof buffer);

	put_u32(&welcome, TLSSEP_STATUS_OK);
	put_u32(&welcome, caller->mode);
	put_u32(&welcome, stanza && stanza->exempt_from_run);
	if (!message_send(CONTEXT_FD, &welcome, NULL, 0) || send(KEEPER_FD, "", 1, 0) != 1)
		die_errno("cannot answer the greeting");
	close(CONTEXT_FD);
}
