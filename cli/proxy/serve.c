/* tlssep serve: TLS in front of a port, a UNIX socket or a command. */
#include "cli/proxy/tunnel.h"

#include <string.h>

#define DEFAULT_MAX_COMMANDS 256

static bool take_proxy_protocol(struct settings *settings, struct error *error)
{
	if (!optarg || strcmp(optarg, "2") == 0)
		settings->proxy_protocol = PROXY_VERSION_2;
	else if (strcmp(optarg, "1") == 0)
		settings->proxy_protocol = PROXY_VERSION_1;
	else
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--proxy-protocol has the versions 1 and 2, not \"%s\"", optarg);
	return true;
}

static bool take_option(int option, struct settings *settings, struct error *error)
{
	switch (option) {
	case 'A':
		settings->tls.flags |= TLSSEP_CLIENT_CERT;
		return allow_name(&settings->names, optarg, error);
	case 'c':
		settings->tls.flags |= TLSSEP_CLIENT_CERT;
		return true;
	case 'm':
		return take_count("--max-commands", 1000000, &settings->max_commands, error);
	case 'P':
		return take_proxy_protocol(settings, error);
	case 'r':
		return route_add(&settings->routes, optarg, error);
	default:
		return take_shared_option(option, settings, error);
	}
}

static bool read_options(int argc, char **argv, struct settings *settings, struct error *error)
{
	static const struct option known[] = {
		{ "allow", required_argument, NULL, 'A' },
		{ "client-cert", no_argument, NULL, 'c' },
		{ "max-commands", required_argument, NULL, 'm' },
		{ "proxy-protocol", optional_argument, NULL, 'P' },
		{ "route", required_argument, NULL, 'r' },
		SHARED_OPTIONS,
		{ 0 },
	};

	settings->names.item = (const char **)calloc((size_t)argc + 1, sizeof(const char *));
	if (!settings->names.item)
		return fail_memory(error);
	return take_options(argc, argv, known, take_option, settings, error);
}

static bool read_for_command(int argc, char **argv, struct settings *settings, struct error *error)
{
	settings->listen = only_argument(argc, argv);
	if (settings->proxy_protocol != PROXY_NONE)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--proxy-protocol is for a socket, not for a command");
	if (settings->routes)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--route is for a socket, not for a command");
	if (!settings->max_commands)
		settings->max_commands = DEFAULT_MAX_COMMANDS;
	return true;
}

static bool read_for_sockets(int argc, char **argv, struct settings *settings, struct error *error)
{
	const char *backend = NULL;

	/* With routes, there need be no backend for the other clients. */
	if (argc - optind > 1 || !settings->routes)
		backend = argv[--argc];
	settings->listen = only_argument(argc, argv);
	if (settings->max_commands)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--max-commands is for a command, not for a socket");
	if (backend && !route_add_default(&settings->routes, backend, error))
		return false;
	return routes_check_protocols(settings->routes, settings->tls.alpn, error);
}

static bool read_settings(int argc, char **argv, struct settings *settings, struct error *error)
{
	int ours = 0;

	while (ours < argc && strcmp(argv[ours], "--") != 0)
		ours++;
	if (ours + 1 < argc)
		settings->command = argv + ours + 1;
	if (!read_options(ours, argv, settings, error))
		return false;
	/* Many devices are known only by a serial number in their subject. */
	if (settings->names.count == 0)
		settings->tls.flags |= TLSSEP_NAMELESS;
	if (settings->command)
		return read_for_command(ours, argv, settings, error);
	return read_for_sockets(ours, argv, settings, error);
}

static enum exit_code run(int argc, char **argv)
{
	static struct settings settings = { .tls.flags = TLSSEP_SERVER | TLSSEP_NONBLOCK };
	struct error error;

	if (!read_settings(argc, argv, &settings, &error))
		return refuse_with(&error);
	return run_tunnel(&settings);
}

const struct command serve_command = {
	.name = "serve",
	.arguments = "[OPTION...] LISTEN {BACKEND | -- COMMAND [ARGUMENT...]}",
	.summary = "Put TLS in front of a port, a UNIX socket or a command",
	.help = "LISTEN and BACKEND are PORT (on 127.0.0.1), HOST:PORT, or a path with a slash.\n"
		"As LISTEN, [::]:443 is every address, and systemd is the sockets of the unit.\n\n"
		"  --allow NAME            admit only clients with this verified name, or a URI\n"
		"                          below SCHEME://HOST/PATH/*; may repeat\n"
		"  --alpn LIST             protocols to accept, best first, such as h2,http/1.1\n"
		"  --client-cert           demand a verified client certificate, of any name\n"
		"  --grace SECONDS         how long a stop waits for connections (default 10)\n"
		"  --identity NAME         the server identity to show\n"
		"  --idle-timeout SECONDS  cut a connection that moves no byte for this long\n"
		"  --lanes N               how many workers to use (default 1)\n"
		"  --max-commands N        how many commands may run at once (default 256)\n"
		"  --profile NAME          the profile that selects the policy\n"
		"  --proxy-protocol[=1]    tell BACKEND who the client is (PROXY version 2, or 1)\n"
		"  --route NAME[,PROTOCOL]=BACKEND\n"
		"                          a backend for this SNI and ALPN; may repeat\n"
		"  --timeout SECONDS       the limit on a handshake and on reaching BACKEND (30)\n",
	.run = run,
};
