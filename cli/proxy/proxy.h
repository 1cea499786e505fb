/* What tlssep serve and tlssep connect --listen share. */
#ifndef PROXY_PROXY_H
#define PROXY_PROXY_H

#include "cli/cli.h"

#include "channel/util.h"

#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/un.h>

/* address.c */

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
		struct sockaddr_un local;
	};
	socklen_t size;
};

struct addresses {
	struct address item[8];
	size_t count;
};

/* text is PORT on 127.0.0.1, HOST:PORT, or a path with a slash in it. Reports a failure. */
enum exit_code resolve(const char *text, struct addresses *ret);

/* Looks a host up again in the background. Only one text may ever be given. */
void resolve_again(const char *text);
void collect_resolved(struct addresses *ret);

/* A non-blocking socket, or -1 with errno set. */
int listen_on(const struct address *address);

/* Of a client's connection. IPv4 is never mapped into IPv6. */
struct route {
	struct address from, to;
};
struct route route_of(int client, const struct address *from);

struct address_text {
	char text[sizeof "[]:65535" + INET6_ADDRSTRLEN]; /* empty unless it is IP */
};
struct address_text address_text(const struct address *address);

/* handover.c */

/* Each is empty if the connection has no such fact. */
struct facts {
	char name[TLSSEP_MAX_NAME_SIZE], server_name[TLSSEP_MAX_NAME_SIZE];
	char alpn[TLSSEP_MAX_NAME_SIZE], version[TLSSEP_MAX_NAME_SIZE];
	char cipher[TLSSEP_MAX_NAME_SIZE], resumed[TLSSEP_MAX_NAME_SIZE];
};
void read_facts(tlssep_desc_t *tls, struct facts *ret);

/* Sends a header of the PROXY protocol, version 2, on a new connection. Sets errno. */
MUST_CHECK bool send_proxy_header(int backend, const struct route *route,
                                  const struct facts *facts);

/* Puts the facts and the addresses in our environment. Sets errno. */
MUST_CHECK bool export_facts(const struct route *route, const struct facts *facts);

/* tunnel.c */

struct tunnel {
	const char *listen;
	const char *target; /* or NULL, and then there is a command */
	char **command;
	tlssep_context_options_t context;
	tlssep_options_t tls; /* with TLSSEP_SERVER it faces the listener, and else the target */
	const char **allowed; /* ends with NULL; if it is empty, any name is */
	bool proxy_protocol;
	unsigned max_commands;
	int grace; /* 0: the default */
};

enum exit_code run_tunnel(const struct tunnel *settings);

/* link.c: a client from its arrival until the decorator takes it over. */

struct link;

/* What the links share with the loop that drives them. */
struct loop {
	const struct tunnel *settings;
	tlssep_context_t context;
	int epoll; /* the data of a link's event is the link */
	struct addresses targets;
	struct rlimit descriptors; /* as we were started */
	size_t links, commands;
};
extern struct loop loop;

void link_begin(int client, const struct address *from);
void link_ready(struct link *link);

/* Deals with time limits, and tries again where there was nothing to wait on. */
void links_sweep(void);

/* Collects the children that have ended, and frees the places of those that were commands. */
void commands_reap(void);

/* Drops the oldest link, unless it has only just begun. */
bool links_make_room(void);

/* Like fail(), but no flood of clients gets more than a few lines a second. */
void complain(const char *format, ...) PRINTF(1, 2);

/* options.c: these exit after a bad value. */

/* clang-format off */
#define SHARED_OPTIONS \
	{ "alpn", required_argument, NULL, 'a' }, \
	{ "grace", required_argument, NULL, 'g' }, \
	{ "identity", required_argument, NULL, 'i' }, \
	{ "lanes", required_argument, NULL, 'l' }, \
	{ "profile", required_argument, NULL, 'p' }, \
	{ "timeout", required_argument, NULL, 't' }, \
	{ "help", no_argument, NULL, 'h' }
/* clang-format on */

void take_shared_option(int option, struct tunnel *settings);
unsigned parse_count(const char *option, unsigned most);

#endif
