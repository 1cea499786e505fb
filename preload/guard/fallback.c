#include "preload/guard/fallback.h"

#include "channel/socket.h"
#include "preload/guard/libc.h"
#include "preload/guard/lock.h"
#include "preload/guard/names.h"
#include "preload/guard/proxy.h"
#include "preload/preload.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>

#define BAN_MS 10000
#define BANS_MAX 256

/* A server with which a handshake has failed. */
struct ban {
	int64_t until;
	char name[TLSSEP_MAX_NAME_SIZE]; /* that it was verified against, or empty */
	struct endpoint server;          /* empty, with port 0, if the socket was not known */
	bool starttls;
};

/* A ring, in the order of their ends. */
static struct ban bans[BANS_MAX];
static _Atomic size_t bans_made;

enum verdict {
	VERDICT_FREE,
	VERDICT_TLS_ONLY,      /* another handshake may be tried, for the policy to judge */
	VERDICT_NO_CONNECTION, /* the protocol begins in clear text, so a new try would too */
};

/* Copies the ban that was made age bans ago. False if there is none, or it is over. */
static bool get_ban(size_t made, size_t age, struct ban *ret)
{
	if (age >= made || age >= BANS_MAX)
		return false;
	guard_lock();
	*ret = bans[(made - 1 - age) % BANS_MAX];
	guard_unlock();
	return now_ms() < ret->until;
}

static bool covers(const struct ban *ban, const struct endpoint *server)
{
	if (ban->server.port != 0 && ban->server.port != server->port)
		return false;
	return names_same_host(ban->name, server->host) ||
	       names_same_host(ban->server.host, server->host);
}

static enum verdict judge(const struct endpoint *server)
{
	enum verdict verdict = VERDICT_FREE;
	size_t made = bans_made;
	struct ban ban;

	for (size_t age = 0; get_ban(made, age, &ban); age++) {
		if (!covers(&ban, server))
			continue;
		if (ban.starttls)
			return VERDICT_NO_CONNECTION;
		verdict = VERDICT_TLS_ONLY;
	}
	return verdict;
}

static void explain(const struct endpoint *server)
{
	complain("no clear text to %s port %u: a TLS handshake with it has just failed",
	         server->host, server->port);
}

/* The kernel's count includes what the program wrote through stdio, which no hook sees. */
static bool has_carried_data(int fd)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof info;

	if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0)
		return false;
	return info.tcpi_data_segs_out > 0;
}

struct route *fallback_begin_tls(int fd)
{
	struct route *route = route_of(fd);

	if (!route || route->began_tls)
		return route;
	route->began_tls = true;
	route->starttls = !route->proxied && has_carried_data(fd);
	return route;
}

/* The handshake's socket is not known, so it may be any to that server that has not begun TLS. */
static void restrict_open_sockets(const struct ban *ban)
{
	for (int fd = 0; fd < route_limit(); fd++) {
		struct route *route = route_last(fd);

		if (!route || route->began_tls || !route->server.host[0] ||
		    !covers(ban, &route->server))
			continue;
		route->tls_only = true;
		if (route->stage == ROUTE_SETTLED)
			route->stage = ROUTE_OPENING;
	}
}

void fallback_forbid(const char *name, int fd, struct route *route)
{
	struct ban ban = { .name = "" };
	struct endpoint parsed;

	if (endpoint_parse(name, &parsed))
		memcpy(ban.name, parsed.host, sizeof ban.name);
	if (route) {
		ban.server = route->server;
		ban.starttls = route->starttls;
		route_bar(fd, route);
	} else {
		restrict_open_sockets(&ban);
	}

	guard_lock();
	ban.until = deadline_in(BAN_MS);
	bans[bans_made % BANS_MAX] = ban;
	bans_made++;
	guard_unlock();
}

static void follow_proxy(struct route *route, const struct endpoint *server)
{
	route->server = *server;
	route->proxied = true;
	route->tls_only = judge(server) != VERDICT_FREE;
	route->stage = ROUTE_OPENING;
}

static bool ends_headers(const struct outgoing *outgoing)
{
	if (outgoing->size <= 2)
		return outgoing->head[0] == '\r' || outgoing->head[0] == '\n';
	return memcmp(outgoing->tail + 1, "\n\r\n", 3) == 0 ||
	       memcmp(outgoing->tail + 2, "\n\n", 2) == 0;
}

/* Whether this first write is meant for a proxy. If so, the route moves on. */
static bool opens_proxy(struct route *route, const struct outgoing *outgoing)
{
	struct endpoint server;

	/* The handshake that failed was with the peer itself, which may be an HTTPS proxy. */
	if (route->tls_only && !route->proxied)
		return false;

	if (proxy_http_request(outgoing->head, outgoing->head_size, &server)) {
		follow_proxy(route, &server);
		if (!ends_headers(outgoing))
			route->stage = ROUTE_HTTP_HEADERS;
		return true;
	}
	if (proxy_socks_request(outgoing->head, outgoing->head_size, &server)) {
		follow_proxy(route, &server);
		return true;
	}
	if (proxy_socks_greeting(outgoing->head, outgoing->head_size)) {
		route->stage = ROUTE_SOCKS_LOGIN;
		return true;
	}
	return false;
}

static bool permits_first_write(int fd, struct route *route, const struct outgoing *outgoing)
{
	if (opens_proxy(route, outgoing))
		return true;
	if (route->tls_only && outgoing->head[0] != RECORD_HANDSHAKE) {
		explain(&route->server);
		route_bar(fd, route);
		return false;
	}
	route->stage = ROUTE_SETTLED;
	return true;
}

bool fallback_permits(int fd, struct route *route, const struct outgoing *outgoing)
{
	enum route_stage stage = route->stage;
	struct endpoint server;

	switch (stage) {
	case ROUTE_SETTLED:
		return true;
	case ROUTE_OPENING:
		return permits_first_write(fd, route, outgoing);
	case ROUTE_HTTP_HEADERS:
		if (ends_headers(outgoing))
			route->stage = ROUTE_OPENING;
		return true;
	case ROUTE_SOCKS_LOGIN:
		/* The messages of a login begin with a 1. Anything else ends it. */
		if (proxy_socks_request(outgoing->head, outgoing->head_size, &server))
			follow_proxy(route, &server);
		else if (outgoing->head[0] != 1)
			return permits_first_write(fd, route, outgoing);
		return true;
	case ROUTE_BARRED:
		break;
	}
	return false;
}

HOOK int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	struct endpoint server;

	if (!endpoint_of_address(address.__sockaddr__, size, &server) ||
	    socket_option(fd, SO_TYPE) != SOCK_STREAM)
		return libc()->connect(fd, address, size);

	/* A program may call again, only to learn how its first call has ended. */
	struct endpoint peer;
	if (endpoint_of_peer(fd, &peer))
		return libc()->connect(fd, address, size);

	enum verdict verdict = judge(&server);
	if (verdict == VERDICT_NO_CONNECTION) {
		explain(&server);
		errno = ECONNREFUSED;
		return -1;
	}
	struct route *route = route_new(fd);
	if (!route) {
		errno = ENOMEM;
		return -1;
	}
	route->server = server;
	route->tls_only = verdict == VERDICT_TLS_ONLY;
	route->stage = ROUTE_OPENING;
	return libc()->connect(fd, address, size);
}
