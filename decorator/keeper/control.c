#include "decorator/keeper/control.h"

#include "decorator/keeper/answers.h"
#include "decorator/keeper/log.h"
#include "decorator/keeper/pool.h"
#include "decorator/keeper/workers.h"
#include "decorator/process/process.h"
#include "decorator/status/messages.h"
#include "decorator/status/presence.h"
#include "decorator/status/upgrade.h"
#include "decorator/status/usage.h"

#include <stdatomic.h>

static struct context_facts context;

static bool send_and_clear(int socket, struct message *packet)
{
	bool sent = message_send_by(socket, packet, NULL, 0, deadline_in(SEND_PATIENCE_MS));

	packet->at = 0;
	return sent;
}

/* The counts are saved first, so that the ledgers have all that happened before the request. */
static void describe(int socket, struct message *packet, struct message room)
{
	AUTO_FREE char *replaced = find_replaced_code();
	struct usage *usage = usage_newest();
	struct context_facts facts = context;

	presence_save();
	workers_list(&room);
	facts.workers = message_view(&room);
	facts.replaced = replaced;
	facts.usage_count = usage ? usage->number : 0;
	code_context_facts(ENCODER(packet), &facts);

	for (; send_and_clear(socket, packet) && usage; usage = usage->older) {
		struct usage_facts item = {
			.number = usage->number,
			.kind = usage->kind,
			.path = usage->path,
			.name = usage->name,
			.expires = (uint64_t)usage->expires,
			.is_lent = usage->is_lent,
			.is_stopped = usage->is_stopped,
		};

		code_usage_facts(ENCODER(packet), &item);
	}
}

static uint32_t stop_signing(uint32_t identity)
{
	uint32_t count = 0;

	for (struct usage *usage = usage_newest(); usage; usage = usage->older) {
		if (!usage->is_lent || (identity != 0 && identity != usage->number))
			continue;
		usage->is_stopped = true;
		log_line(LOG_WARNING, "tlssep disconnect has stopped signatures with the key of %s",
		         usage->path);
		count++;
	}
	return count;
}

/* Root or the caller's own user asks. That user gains no more than it has over its program. */
static void serve(struct message untrusted, int socket, struct workspace *workspace)
{
	struct message packet = MESSAGE(workspace->answer, PACKET_MAX);
	struct control_request request;
	struct error error;
	bool done = true;

	code_control_request(DECODER(&untrusted), &request);
	if (!message_done(&untrusted))
		return;
	put_u32(&packet, TLSSEP_STATUS_OK);
	switch (request.control) {
	case CONTROL_DESCRIBE:
		describe(socket, &packet, MESSAGE(workspace->parts, sizeof workspace->parts));
		return;
	case CONTROL_END_SESSIONS:
		workers_end_sessions();
		break;
	case CONTROL_STOP_SIGNING:
		put_u32(&packet, stop_signing(request.identity));
		break;
	case CONTROL_END_WORKER:
		done = workers_end(request.worker, &error);
		if (done)
			log_line(LOG_WARNING,
			         "ending worker %u, which did not obey tlssep disconnect",
			         request.worker);
		break;
	default:
		if (workers_pass_order(request.worker, untrusted, socket, &error))
			return;
		done = false;
	}
	if (done)
		send_and_clear(socket, &packet);
	else
		error_send(socket, &error);
}

static void on_request(struct pool_source *source, void *argument)
{
	struct workspace *workspace = argument;
	struct message untrusted = MESSAGE(workspace->question, CONTROL_MAX);
	AUTO_FDS fds = { .count = 0 };

	bool received = message_receive(source->fd, &untrusted, &fds, MSG_DONTWAIT);
	pool_resume(source);
	if (received && fds.count == 1)
		serve(untrusted, fds.fd[0], workspace);
}

void control_start(const struct caller *caller, const struct program *program)
{
	static struct pool_source requests = { .ready = on_request };
	struct ucred starter;
	struct error error;

	context.program = program->path;
	context.profile = program->profile;
	context.mode = caller->mode;
	context.groups = MESSAGE(caller->groups, caller->group_count * sizeof *caller->groups);
	context.bound_profile = caller->bound_profile;
	if (socket_peer(CONTEXT_FD, &starter))
		context.pid = (uint32_t)starter.pid;

	requests.fd = presence_begin(caller, program->path, program->profile, &error);
	if (requests.fd >= 0 && pool_add(&requests))
		return;
	if (requests.fd >= 0)
		error_set_errno(&error, "cannot wait for requests");
	log_line(LOG_WARNING, "tlssep status will not show this program: %s", error.text);
}
