/* A tunnel's life and its handshake. Its data is in transfer.c. */
#include "preload/tunnel.h"

#include "preload/table.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

static _Atomic uintptr_t last_number;

/* The tunnels whose session another may continue. While the lock is held, none of them closes. */
static struct table open_tunnels;
static pthread_rwlock_t closing_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_once_t watching_forks = PTHREAD_ONCE_INIT;

/* A forked child cannot use its parent's tunnels, and a thread that is gone may hold the lock. */
static void forget_open_tunnels(void)
{
	open_tunnels = (struct table){ 0 };
	closing_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_open_tunnels);
}

void tunnel_init(struct tunnel *tunnel)
{
	*tunnel = (struct tunnel){ .socket = -1, .push_lock = PTHREAD_MUTEX_INITIALIZER };
}

/* A forked child may have closed our descriptors, and have its own under their numbers. */
static void close_if_ours(struct tunnel *tunnel)
{
	if (tunnel->process != getpid())
		return;
	pthread_rwlock_wrlock(&closing_lock);
	table_remove(&open_tunnels, tunnel->number);
	pthread_rwlock_unlock(&closing_lock);
	tlssep_close(&tunnel->pump.desc);
}

void tunnel_done(struct tunnel *tunnel)
{
	if (tunnel->doubt && !tunnel->carried_data && tunnel->process == getpid())
		tunnel_reject_server(tunnel, tunnel->doubt);
	close_if_ours(tunnel);
	pump_done(&tunnel->pump);
	free(TAKE(tunnel->doubt));
	free(TAKE(tunnel->chain));
}

static void give_up(struct tunnel *tunnel, tlssep_status_t status)
{
	tunnel->stage = STAGE_FAILED;
	tunnel->failure = status;
	attempt_failed(&tunnel->attempt, &tunnel->pump.desc);
	close_if_ours(tunnel);
}

static const char *given_name(const tlssep_options_t *options)
{
	return options->expected_name ? options->expected_name : options->server_name;
}

static int find_socket(const struct tunnel_request *request)
{
	if (request->socket >= 0 || !request->transport)
		return request->socket;
	return peer_find_socket(request->transport->push, request->owner);
}

void tunnel_refuse(struct tunnel *tunnel, const struct tunnel_request *request,
                   const char *unsupported)
{
	attempt_begin(&tunnel->attempt, given_name(&request->options), find_socket(request));
	complain_unsupported(unsupported);
	give_up(tunnel, TLSSEP_STATUS_INVALID);
}

/* Whether two targets, each "HOST:PORT" or "HOST", are different ports of one host. */
static bool differ_only_in_port(const char *one, const char *other)
{
	const char *colon = strrchr(one, ':');

	if (!colon || strchr(colon, ']'))
		return false;
	size_t host_size = (size_t)(colon - one) + 1;
	return strncasecmp(one, other, host_size) == 0 && strcasecmp(one, other) != 0;
}

/*
 * An FTP client gives its data connection the session of its control connection, which is still
 * open on another port. We treat such a connection as one to the control port. It then resumes that
 * very session, and first-use and dane hold it to that port's key.
 */
static tlssep_status_t start_in_decorator(struct tunnel *tunnel, tlssep_options_t *options,
                                          uintptr_t token)
{
	pthread_once(&watching_forks, watch_forks);
	pthread_rwlock_rdlock(&closing_lock);
	struct tunnel *control = table_find(&open_tunnels, token);
	if (control && differ_only_in_port(control->target, tunnel->target)) {
		tunnel->token = token;
		options->expected_name = control->target;
		options->resume = &control->pump.desc;
	}
	tlssep_status_t status = process_start(options, &tunnel->pump.desc);
	pthread_rwlock_unlock(&closing_lock);
	return pump_report(&tunnel->pump, status);
}

void tunnel_start(struct tunnel *tunnel, const struct tunnel_request *request)
{
	tlssep_options_t options = request->options;
	bool first_byte_sent = false;

	tunnel->socket = find_socket(request);
	if (tunnel->socket < 0 && request->drops_empty_writes)
		tunnel->socket = peer_find_socket_with_a_byte(request->transport->push,
		                                              request->owner, &first_byte_sent);
	attempt_begin(&tunnel->attempt, given_name(&options), tunnel->socket);
	if (!peer_target(given_name(&options), tunnel->socket, tunnel->target)) {
		give_up(tunnel, TLSSEP_STATUS_NAME);
		return;
	}
	if (!pump_init(&tunnel->pump, request->transport, request->owner)) {
		give_up(tunnel, TLSSEP_STATUS_LIMIT);
		return;
	}
	tunnel->pump.first_byte_sent = first_byte_sent;
	options.flags |= TLSSEP_NO_SOCKET;
	options.handshake_timeout = INT_MAX; /* The program has its own limit, or wants none. */
	options.expected_name = tunnel->target;
	if (!options.server_name)
		options.server_name = "";

	tunnel->stage = STAGE_SHAKING;
	tunnel->approve = request->approve;
	tunnel->process = getpid();
	tunnel->number = ++last_number;
	tunnel->token = tunnel->number;
	tlssep_status_t status = start_in_decorator(tunnel, &options, request->token);
	if (status != TLSSEP_STATUS_OK)
		give_up(tunnel, status);
}

static bool fact_is(tlssep_desc_t *desc, tlssep_info_t fact, const char *value)
{
	char text[TLSSEP_MAX_NAME_SIZE];

	return tlssep_info(desc, fact, text, sizeof text, NULL) == TLSSEP_STATUS_OK &&
	       strcmp(text, value) == 0;
}

static tlssep_status_t collect_facts(struct tunnel *tunnel)
{
	tlssep_desc_t *desc = &tunnel->pump.desc;

	tunnel->tls13 = fact_is(desc, TLSSEP_INFO_VERSION, "TLSv1.3");
	tunnel->resumed = fact_is(desc, TLSSEP_INFO_RESUMED, "yes");
	tlssep_info(desc, TLSSEP_INFO_CIPHER, tunnel->suite, sizeof tunnel->suite, NULL);
	tlssep_info(desc, TLSSEP_INFO_GROUP, tunnel->group, sizeof tunnel->group, NULL);
	tlssep_info(desc, TLSSEP_INFO_ALPN, tunnel->protocol, sizeof tunnel->protocol, NULL);
	tunnel->has_binding = tlssep_info(desc, TLSSEP_INFO_CHANNEL_BINDING, tunnel->binding,
	                                  sizeof tunnel->binding, NULL) == TLSSEP_STATUS_OK;

	tlssep_info(desc, TLSSEP_INFO_PEER_CHAIN, NULL, 0, &tunnel->chain_size);
	tunnel->chain = malloc(tunnel->chain_size + 1);
	if (!tunnel->chain)
		return TLSSEP_STATUS_LIMIT;
	return pump_report(&tunnel->pump, tlssep_info(desc, TLSSEP_INFO_PEER_CHAIN, tunnel->chain,
	                                              tunnel->chain_size, NULL));
}

tlssep_status_t tunnel_reject_suite(const struct tunnel *tunnel)
{
	complain("the policy chose %s, which the program has ruled out", tunnel->suite);
	return TLSSEP_STATUS_PROTOCOL;
}

tlssep_status_t tunnel_reject_server(struct tunnel *tunnel, const char *reason)
{
	complain("the policy accepts %s, but the program's own check does not: %s", tunnel->target,
	         reason);
	free(TAKE(tunnel->doubt));
	return TLSSEP_STATUS_UNTRUSTED;
}

void tunnel_doubt(struct tunnel *tunnel, const char *reason)
{
	if (!tunnel->doubt && !tunnel->carried_data && tunnel->stage != STAGE_FAILED)
		tunnel->doubt = strdup(reason);
}

bool tunnel_export(const struct tunnel *tunnel, const char *label, size_t label_size,
                   bool has_context, size_t context_size, void *out, size_t size)
{
	static const char binding_label[] = "EXPORTER-Channel-Binding";
	/* Only in TLS 1.2 does an empty context differ from none. */
	bool empty_context = context_size == 0 && (has_context || tunnel->tls13);

	if (!tunnel->has_binding || !empty_context || size != sizeof tunnel->binding ||
	    label_size != strlen(binding_label) || memcmp(label, binding_label, label_size) != 0) {
		complain_unsupported("exporting a key other than the channel binding of RFC 9266");
		return false;
	}
	memcpy(out, tunnel->binding, size);
	return true;
}

/* Setting this option, even to the value that it has, gives edge-triggered epoll a new EPOLLOUT. */
static void announce_writable(int fd)
{
	int limit;
	socklen_t size = sizeof limit;

	if (getsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, &size) == 0)
		setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, size);
}

static bool is_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags >= 0 && (flags & O_NONBLOCK);
}

/* Sends what the decorator has for the server, and feeds it the next record. */
static tlssep_status_t exchange(struct tunnel *tunnel)
{
	tlssep_status_t status = pump_push(&tunnel->pump);

	if (status == TLSSEP_STATUS_OK)
		status = pump_pull(&tunnel->pump, 0);
	if (status != TLSSEP_STATUS_OK || !tunnel->pump.unfinished)
		return status;

	/*
	 * The decorator is waiting for a DNS look-up or a slow key, and the server is waiting for
	 * us, so no input would wake the program. An event loop is therefore told to wait until its
	 * socket is writable. That is true at once, so it does its other work and calls again. For
	 * any other program we go on feeding, and each feed waits a moment.
	 */
	if (!is_nonblocking(tunnel->socket))
		return TLSSEP_STATUS_OK;
	announce_writable(tunnel->socket);
	return pump_again(&tunnel->pump, true);
}

/* The program approves before our last flight leaves, which in TLS 1.3 holds our certificate. */
static tlssep_status_t shake(struct tunnel *tunnel)
{
	struct pump *pump = &tunnel->pump;
	tlssep_status_t status;

	for (;;) {
		status = pump_report(pump, tlssep_handshake(&pump->desc));
		if (status != TLSSEP_STATUS_AGAIN)
			break;
		status = exchange(tunnel);
		if (status != TLSSEP_STATUS_OK)
			return status;
	}
	/* A handshake that ended while we waited has left its last flight, or an alert, behind. */
	if (pump->unfinished)
		(void)pump_pull(pump, 0);
	if (status != TLSSEP_STATUS_OK) {
		(void)pump_push(pump);
		return status;
	}
	status = collect_facts(tunnel);
	if (status != TLSSEP_STATUS_OK)
		return status;
	return tunnel->approve(pump->owner);
}

static void become_open(struct tunnel *tunnel)
{
	if (!table_add(&open_tunnels, tunnel)) {
		give_up(tunnel, TLSSEP_STATUS_LIMIT);
		return;
	}
	tunnel->pump.established = true;
	tunnel->stage = STAGE_OPEN;
}

tlssep_status_t tunnel_handshake(struct tunnel *tunnel)
{
	tlssep_status_t status = TLSSEP_STATUS_OK;

	if (tunnel->stage == STAGE_SHAKING) {
		status = shake(tunnel);
		if (status == TLSSEP_STATUS_OK)
			tunnel->stage = STAGE_APPROVED;
		else if (status != TLSSEP_STATUS_AGAIN && status != TLSSEP_STATUS_NETWORK)
			give_up(tunnel, status);
	}
	if (tunnel->stage == STAGE_APPROVED) {
		status = pump_push(&tunnel->pump);
		if (status == TLSSEP_STATUS_OK)
			become_open(tunnel);
	}
	/* A server that dislikes our hello may answer with a reset in place of an alert. */
	if (status == TLSSEP_STATUS_NETWORK && (errno == ECONNRESET || errno == EPIPE))
		attempt_failed(&tunnel->attempt, &tunnel->pump.desc);
	return tunnel->stage == STAGE_FAILED ? tunnel->failure : status;
}
