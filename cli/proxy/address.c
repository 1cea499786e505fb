/* Addresses: from the command line, from a socket, and as text. */
#include "cli/proxy/proxy.h"

#include "channel/host.h"
#include "channel/socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static bool look_up(const char *text, struct addresses *ret, struct error *error)
{
	char loopback[64], node[TLSSEP_MAX_NAME_SIZE + IF_NAMESIZE + 1], port[sizeof "65535"];
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	struct host host;

	if (strchr(text, '/')) {
		*ret = (struct addresses){ .item[0].size = sizeof(struct sockaddr_un), .count = 1 };
		return unix_address(text, &ret->item[0].local, error);
	}
	snprintf(loopback, sizeof loopback, "127.0.0.1:%s", text);
	if (!host_parse(text[strspn(text, "0123456789")] ? text : loopback, &host, error))
		return false;
	if (!host.port)
		return fail(error, TLSSEP_STATUS_INVALID, "no port was given for %s", text);

	snprintf(node, sizeof node, "%s%s%s%s", host.name,
	         host.rooted && !host.address_size ? "." : "", *host.zone ? "%" : "", host.zone);
	snprintf(port, sizeof port, "%u", host.port);
	int failure = getaddrinfo(node, port, &hints, &found);
	if (failure)
		return fail(error, TLSSEP_STATUS_NETWORK, "cannot resolve %s: %s", node,
		            gai_strerror(failure));
	ret->count = 0;
	for (struct addrinfo *at = found; at && ret->count < COUNT(ret->item); at = at->ai_next) {
		memcpy(&ret->item[ret->count], at->ai_addr, at->ai_addrlen);
		ret->item[ret->count++].size = at->ai_addrlen;
	}
	freeaddrinfo(found);
	return true;
}

enum exit_code resolve(const char *text, struct addresses *ret)
{
	struct error error;

	return look_up(text, ret, &error) ? EXIT_OK
	                                  : (fail)(exit_code_of(error.status), "%s", error.text);
}

static pthread_t resolver;
static bool resolving;

static void *look_up_in_thread(void *text)
{
	static struct addresses found;

	return look_up(text, &found, &(struct error){ 0 }) ? &found : NULL;
}

void resolve_again(const char *text)
{
	if (!resolving)
		resolving = pthread_create(&resolver, NULL, look_up_in_thread, (void *)text) == 0;
}

/* After a failure the old addresses stay. */
void collect_resolved(struct addresses *ret)
{
	void *found;

	if (!resolving || pthread_tryjoin_np(resolver, &found) != 0)
		return;
	resolving = false;
	if (found)
		*ret = *(struct addresses *)found;
}

static bool is_stale_socket(const struct address *address)
{
	AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat node;

	return lstat(address->local.sun_path, &node) == 0 && S_ISSOCK(node.st_mode) &&
	       connect(probe, &address->any, address->size) < 0 && errno == ECONNREFUSED;
}

int listen_on(const struct address *address)
{
	int family = address->any.sa_family;
	AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -1;
	if (family == AF_UNIX && is_stale_socket(address))
		unlink(address->local.sun_path);
	if (family == AF_INET6)
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	if (bind(fd, &address->any, address->size) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return take_fd(&fd);
}

static struct address unmapped(struct address address)
{
	if (address.any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr))
		return address;
	return (struct address){
		.v4.sin_family = AF_INET,
		.v4.sin_port = address.v6.sin6_port,
		.v4.sin_addr.s_addr = address.v6.sin6_addr.s6_addr32[3],
		.size = sizeof address.v4,
	};
}

struct route route_of(int client, const struct address *from)
{
	struct address to = { .local = { 0 }, .size = sizeof to.local };

	getsockname(client, &to.any, &to.size);
	return (struct route){ unmapped(*from), unmapped(to) };
}

struct address_text address_text(const struct address *address)
{
	struct address_text result = { "" };
	char host[INET6_ADDRSTRLEN];

	if (address->any.sa_family == AF_INET)
		snprintf(result.text, sizeof result.text, "%s:%u",
		         inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof host),
		         ntohs(address->v4.sin_port));
	if (address->any.sa_family == AF_INET6)
		snprintf(result.text, sizeof result.text, "[%s]:%u",
		         inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof host),
		         ntohs(address->v6.sin6_port));
	return result;
}
