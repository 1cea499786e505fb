/*
 * Compiled into both executables. tlssep only passes these commands on to tlssep-admin, so that it
 * starts without loading OpenSSL.
 */
#include "cli/admin/commands.h"

#ifdef ADMIN_PATH

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define IN_BUILD_TREE "/cli/tlssep"

static enum exit_code forward(int argc, char **argv)
{
	static char self[PATH_MAX] = "tlssep", admin[2 * PATH_MAX] = ADMIN_PATH;
	ssize_t length = readlink("/proc/self/exe", self, sizeof self - 1);
	ssize_t tree = length - (ssize_t)strlen(IN_BUILD_TREE);

	(void)argc;
	if (tree >= 0 && strcmp(self + tree, IN_BUILD_TREE) == 0)
		snprintf(admin, sizeof admin, "%.*s/cli/admin/tlssep-admin", (int)tree, self);
	/* This is main()'s argv[0]. It tells explain which program was run. */
	argv[-1] = self;
	execv(admin, argv - 1);
	return fail(EXIT_SETUP, "cannot run %s: %m", admin);
}

#define RUN(function) forward
#else
#define RUN(function) function
#endif

const struct command explain_command = {
	.name = "explain",
	.arguments = "[OPTION...] HOST:PORT",
	.summary = "Show how the policy judges a server, and what would admit it",
	.help = "  --candidate FILE  as if FILE were the main file\n"
		"  --drop-in FILE    as if FILE were in tlssep.d\n"
		"  --json            one object, for scripts\n"
		"  --name NAME       the name or URI to verify, in place of HOST\n"
		"  --profile NAME    as for a program with this profile\n"
		"  --program PATH    as for this program\n"
		"  --user USER       as for this user; needs root\n",
	.run = RUN(run_explain),
};

const struct command check_command = {
	.name = "check",
	.arguments = "[OPTION...]",
	.summary = "Check the policy and all that it names",
	.help = "Exit status: 0 sound, 1 warnings, 2 errors or bad usage, 3 could not check.\n\n"
		"  --candidate FILE  as if FILE were the main file\n"
		"  --days N          warn of what expires within N days (default 14)\n"
		"  --drop-in FILE    as if FILE were in tlssep.d\n"
		"  --json            one object, for scripts\n",
	.run = RUN(run_check),
};

const struct command identity_command = {
	.name = "identity",
	.arguments = "{add NAME --cert FILE --key FILE | list | reference NAME | remove NAME} "
		     "[OPTION...]",
	.summary = "Install, renew, list or remove identities, or print a key reference",
	.help = "With only NAME, --cert and --key, an identity keeps its stanza.\n\n"
		"  --cert FILE      the certificate and its intermediates\n"
		"  --key FILE       the private key\n"
		"  --user USER      who may use the key, besides root; may repeat\n"
		"  --group GROUP    the same for a group\n"
		"  --profile NAME   selects the stanza; with no selector, the profile is NAME\n"
		"  --program PATH   selects the stanza\n"
		"  --host HOST      selects the stanza; needs --client\n"
		"  --client         the identity is a client's\n"
		"  --site HOST      one of several sites behind the profile; may repeat\n"
		"  --signing        a server may do its own TLS, with a key reference\n"
		"  --reload UNIT    the certbot hook is to reload this unit; may repeat\n"
		"  --renew          only renew: do nothing if NAME has not been added\n"
		"  --drop-old-keys  replaced keys stop signing now, and not after a day\n"
		"  --json           for list: one object, for scripts\n",
	.run = RUN(run_identity),
};

const struct command pins_command = {
	.name = "pins",
	.arguments = "[OPTION...] {list | show HOST:PORT | forget HOST:PORT}",
	.summary = "List, show and forget first-use keys",
	.help = "  --json          one object, for scripts\n"
		"  --profile NAME  only the store of the socket that is bound to this profile\n"
		"  --user USER     only this user's store\n",
	.run = RUN(run_pins),
};

const struct command status_command = {
	.name = "status",
	.arguments = "[OPTION...]",
	.summary = "Show the programs that use TLS now, with their keys and connections",
	.help = "Root sees every user's programs, and another user only their own.\n\n"
		"  --connections  also list each connection\n"
		"  --json         one object, for scripts\n"
		"  --prometheus   counters and gauges, in Prometheus's text format\n",
	.run = RUN(run_status),
};

const struct command disconnect_command = {
	.name = "disconnect",
	.arguments = "OPTION...",
	.summary = "Cut live connections, and end their resumption",
	.help = "Cuts those that match every option. Root may cut any, and another user only\n"
		"their own. The policy decides whether a peer can connect again.\n\n"
		"  --identity NAME  those that offered this identity; or give its certpath\n"
		"  --peer NAME      those with a peer that was verified under this name\n"
		"  --pid PID        those of this process, and of all that share its context\n"
		"  --profile NAME   those of programs with this profile\n"
		"  --user USER      those of this user's programs\n",
	.run = RUN(run_disconnect),
};

const struct command dev_command = {
	.name = "dev",
	.arguments = "DIR",
	.summary = "Write a throw-away CA, identities and a configuration",
	.help = "Creates DIR if it is missing, and overwrites nothing in it.\n\n"
		"  ca.pem                        the CA, whose key is not kept\n"
		"  localhost.pem, localhost.key  a server: localhost, 127.0.0.1 and ::1\n"
		"  client.pem, client.key        a client named \"client\"\n"
		"  tlssep.cfg                    uses both identities, and trusts only that CA\n",
	.run = RUN(run_dev),
};
