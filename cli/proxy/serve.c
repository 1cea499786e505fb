/* tlssep serve: TLS in front of a port, a UNIX socket or a command. */
#include "cli/proxy/proxy.h"

#include <string.h>

#define DEFAULT_MAX_COMMANDS 256

static void read_options(int argc, char **argv, struct tunnel *settings)
{
	static const struct option known[] = {
		{ "allow", required_argument, NULL, 'A' },
		{ "client-cert", no_argument, NULL, 'c' },
		{ "max-commands", required_argument, NULL, 'm' },
		{ "proxy-protocol", no_argument, NULL, 'P' },
		SHARED_OPTIONS,
		{ 0 },
	};
	const char **allowed = settings->allowed;

	for (int option; (option = next_option(argc, argv, known)) != -1;) {
		if (option == 'A' && (!*optarg || strchr(optarg, '*')))
			exit((int)fail(EXIT_USAGE, "--allow takes one whole name, not \"%s\"",
			               optarg));
		if (option == 'A')
			*allowed++ = optarg;
		if (option == 'A' || option == 'c')
			settings->tls.flags |= TLSSEP_CLIENT_CERT;
		else if (option == 'm')
			settings->max_commands = parse_count("--max-commands", 1000000);
		else if (option == 'P')
			settings->proxy_protocol = true;
		else
			take_shared_option(option, settings);
	}
}

static enum exit_code run(int argc, char **argv)
{
	static struct tunnel settings = { .tls.flags = TLSSEP_SERVER | TLSSEP_NONBLOCK };
	int ours = 0;

	while (ours < argc && strcmp(argv[ours], "--") != 0)
		ours++;
	settings.command = ours + 1 < argc ? argv + ours + 1 : NULL;
	settings.allowed = calloc((size_t)argc, sizeof *settings.allowed);
	if (!settings.allowed)
		return fail(EXIT_OTHER, "out of memory");
	read_options(ours, argv, &settings);

	if (!settings.command && optind < ours)
		settings.target = argv[--ours];
	settings.listen = only_argument(ours, argv);
	if (settings.command && settings.proxy_protocol)
		return fail(EXIT_USAGE, "--proxy-protocol is for a socket, not for a command");
	if (!settings.command && settings.max_commands)
		return fail(EXIT_USAGE, "--max-commands is for a command, not for a socket");
	settings.max_commands = settings.max_commands ?: DEFAULT_MAX_COMMANDS;
	return run_tunnel(&settings);
}

const struct command serve_command = {
	.name = "serve",
	.arguments = "[OPTION...] LISTEN {BACKEND | -- COMMAND [ARGUMENT...]}",
	.summary = "Put TLS in front of a port, a UNIX socket or a command",
	.help = "LISTEN and BACKEND are PORT (on 127.0.0.1), HOST:PORT, or a path with a slash.\n"
		"[::]:443 listens on every address.\n\n"
		"  --allow NAME        admit only clients with this verified name; may repeat\n"
		"  --alpn LIST         protocols to accept, best first, such as h2,http/1.1\n"
		"  --client-cert       demand a verified client certificate, of any name\n"
		"  --grace SECONDS     how long a stop waits for connections (default 10)\n"
		"  --identity NAME     the server identity to show\n"
		"  --lanes N           how many workers to use (default 1)\n"
		"  --max-commands N    how many commands may run at once (default 256)\n"
		"  --profile NAME      the profile that selects the policy\n"
		"  --proxy-protocol    tell BACKEND the client's name and address (PROXY v2)\n"
		"  --timeout SECONDS   the limit on a handshake and on reaching BACKEND (30)\n",
	.run = run,
};
