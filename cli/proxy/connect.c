/* tlssep connect: a verified connection for standard input and output, or for each local client. */
#include "cli/proxy/stdio-relay.h"
#include "cli/proxy/tunnel.h"

static bool take_option(int option, struct settings *settings, struct error *error)
{
	switch (option) {
	case 'A':
		settings->users.anyone = true;
		return true;
	case 'L':
		settings->listen = optarg;
		return true;
	case 'n':
		settings->tls.expected_name = optarg;
		return true;
	case 's':
		settings->tls.server_name = optarg;
		return true;
	case 'u':
		return allow_user(&settings->users, optarg, error);
	default:
		return take_shared_option(option, settings, error);
	}
}

static bool read_options(int argc, char **argv, struct settings *settings, struct error *error)
{
	static const struct option known[] = {
		{ "allow-anyone", no_argument, NULL, 'A' },
		{ "allow-user", required_argument, NULL, 'u' },
		{ "listen", required_argument, NULL, 'L' },
		{ "name", required_argument, NULL, 'n' },
		{ "server-name", required_argument, NULL, 's' },
		SHARED_OPTIONS,
		{ 0 },
	};

	settings->users.item = calloc((size_t)argc, sizeof(uid_t));
	if (!settings->users.item)
		return fail_memory(error);
	return take_options(argc, argv, known, take_option, settings, error);
}

static bool check_options(const struct settings *settings, struct error *error)
{
	bool names_users = settings->users.count > 0;

	if (settings->users.anyone && names_users)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "give --allow-anyone or --allow-user, but not both");
	if (settings->listen)
		return true;
	if (settings->grace || settings->context.lanes || settings->users.anyone || names_users)
		return fail(error, TLSSEP_STATUS_INVALID,
		            "--allow-anyone, --allow-user, --grace and --lanes need --listen");
	return true;
}

static enum exit_code run(int argc, char **argv)
{
	static struct settings settings = { .tls.flags = TLSSEP_NONBLOCK };
	struct error error;
	struct host host;

	if (!read_options(argc, argv, &settings, &error))
		return refuse_with(&error);
	const char *target = only_argument(argc, argv);
	if (!check_options(&settings, &error) || !host_parse(target, &host, &error))
		return refuse_with(&error);
	expect_server(&settings.tls, target, settings.tls.expected_name);

	if (!settings.listen)
		return relay_stdio(&settings, target);
	if (!route_add_default(&settings.routes, target, &error))
		return refuse_with(&error);
	return run_tunnel(&settings);
}

const struct command connect_command = {
	.name = "connect",
	.arguments = "[OPTION...] HOST:PORT",
	.summary = "Join standard input and output, or a local port, to a verified server",
	.help = "  --alpn LIST             protocols to offer, best first, such as h2,http/1.1\n"
		"  --identity NAME         the client identity to show\n"
		"  --idle-timeout SECONDS  cut a connection that moves no byte for this long\n"
		"  --name NAME             the name or URI to verify, in place of HOST\n"
		"  --profile NAME          the profile that selects the policy\n"
		"  --server-name NAME      the SNI, \"\" for none; it is not what is verified\n"
		"  --timeout SECONDS       the limit on connecting (default 30), then on idle "
		"time\n"
		"  --listen ADDRESS        take clients on PORT (loopback), HOST:PORT, a /path, "
		"or\n"
		"                          the sockets of systemd. The rest are for this:\n"
		"  --allow-anyone          lend a client identity to whoever can reach ADDRESS\n"
		"  --allow-user USER       admit only this user, ours and root; may repeat\n"
		"  --grace SECONDS         how long a stop waits for connections (default 10)\n"
		"  --lanes N               how many workers to use (default 1)\n",
	.run = run,
};
