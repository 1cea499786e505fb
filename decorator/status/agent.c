#include "decorator/status/agent.h"

#include "decorator/process/process.h"
#include "decorator/process/sandbox.h"
#include "decorator/status/messages.h"
#include "decorator/status/place.h"

#include <dirent.h>

struct listing {
	enum control control;
	int socket;
	uid_t user; /* whose directory is being read */
};

static const struct caller *asker;
static uint8_t buffer[2 * sizeof(struct stored_counts)];

static bool sees_all_users(void)
{
	return asker->uid == 0 && asker->mode != TLSSEP_MODE_SAME_USER;
}

static struct message begin_packet(uint32_t first_word)
{
	struct message packet = MESSAGE(buffer, sizeof buffer);

	put_u32(&packet, first_word);
	return packet;
}

/* A list with a gap must not pass for a whole one. */
static void send_or_exit(int socket, struct message packet)
{
	if (!message_send_by(socket, &packet, NULL, 0, deadline_in(SEND_PATIENCE_MS)))
		_exit(1);
}

static void send_keeper(const char *name, void *argument)
{
	const struct listing *listing = argument;
	struct message packet = begin_packet(true);

	code_keeper_address(ENCODER(&packet), &(struct keeper_address){ listing->user, name });
	send_or_exit(listing->socket, packet);
}

static void send_ledger(const struct listing *listing, int directory, enum ledger ledger)
{
	AUTO_FREE struct ledger_record *records = malloc(LEDGER_RECORDS * sizeof *records);

	if (!records || !ledger_read(directory, ledger, records))
		die_errno("cannot read the stored counters");
	for (size_t i = 0; i < LEDGER_RECORDS; i++) {
		if (!records[i].labels.program[0])
			continue;
		struct stored_counts stored = { listing->user, ledger, records[i] };
		struct message packet = begin_packet(true);

		code_stored_counts(ENCODER(&packet), &stored);
		send_or_exit(listing->socket, packet);
	}
}

static void list_user(struct listing *listing)
{
	struct place_path path;
	struct error error;
	AUTO_CLOSE int directory = place_open(asker, listing->user, false, &path, &error);

	if (directory < 0 && errno == ENOENT)
		return;
	if (directory < 0)
		die(error.status, "%s", error.text);
	if (listing->control == CONTROL_LIST) {
		place_scan(directory, &path, send_keeper, listing);
		return;
	}
	for (enum ledger ledger = 0; ledger < LEDGER_COUNT; ledger++)
		send_ledger(listing, directory, ledger);
}

static void list_all_users(struct listing *listing)
{
	struct dirent **entries = NULL;
	int count = scandir(place_parent(asker).text, &entries, NULL, NULL);

	if (count < 0 && errno != ENOENT)
		die_errno(place_parent(asker).text);
	for (int i = 0; i < count; i++) {
		AUTO_FREE struct dirent *entry = entries[i];
		char *end;

		listing->user = (uid_t)strtoul(entry->d_name, &end, 10);
		if (*end == '\0')
			list_user(listing);
	}
	free(entries);
}

static void list(enum control control, int socket)
{
	struct listing listing = { control, socket, asker->uid };

	send_or_exit(socket, begin_packet(TLSSEP_STATUS_OK));
	if (sees_all_users())
		list_all_users(&listing);
	else
		list_user(&listing);
	send_or_exit(socket, begin_packet(false));
}

/* A liar gains what the commands could tell it of its own user's contexts, and can cut those. */
static bool pass_to_keeper(const struct keeper_address *untrusted, struct message request,
                           int socket, struct error *error)
{
	struct place_path path;

	if (untrusted->user != asker->uid && !sees_all_users())
		return fail(error, TLSSEP_STATUS_DENIED,
		            "only root may reach another user's context");
	AUTO_CLOSE int directory = place_open(asker, untrusted->user, false, &path, error);
	if (directory < 0)
		return false;
	AUTO_CLOSE int keeper = place_connect(directory, &path, untrusted->name);
	if (keeper < 0)
		return fail(error, TLSSEP_STATUS_ABSENT, "the context has ended");
	if (!message_send_by(keeper, &request, &socket, 1, 0))
		return fail_errno(error, "the keeper takes no request");
	return true;
}

static void serve(struct message untrusted, const struct fds *fds)
{
	struct control_request request;
	struct error error;

	code_control_request(DECODER(&untrusted), &request);
	if (!message_done(&untrusted) || fds->count != 1 ||
	    socket_option(fds->fd[0], SO_DOMAIN) != AF_UNIX ||
	    socket_option(fds->fd[0], SO_TYPE) != SOCK_SEQPACKET)
		die(TLSSEP_STATUS_INVALID, "the request to the agent is malformed");

	if (request.control == CONTROL_LIST || request.control == CONTROL_LEDGERS)
		list(request.control, fds->fd[0]);
	else if (!pass_to_keeper(&request.keeper, untrusted, fds->fd[0], &error))
		error_send(fds->fd[0], &error);
}

void agent_run(const struct caller *caller)
{
	struct message welcome = begin_packet(TLSSEP_STATUS_OK);

	/* Such a socket is lent to a container, whose users are not those of the same ids here. */
	if (caller->bound_profile)
		die(TLSSEP_STATUS_DENIED, "a socket that is bound to a profile tells no status");
	asker = caller;
	confine_files_or_die(place_parent(caller).text, "", NULL, 0);
	put_u32(&welcome, caller->mode);
	put_u32(&welcome, false);
	send_or_exit(CONTEXT_FD, welcome);

	for (;;) {
		uint8_t request[CONTROL_MAX];
		struct message untrusted = MESSAGE(request, sizeof request);
		AUTO_FDS fds = { .count = 0 };

		if (!message_receive(CONTEXT_FD, &untrusted, &fds, 0))
			_exit(0);
		serve(untrusted, &fds);
	}
}
