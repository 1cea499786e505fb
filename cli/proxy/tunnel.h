/* The listener's loop, from start-up to a graceful stop. No client's byte passes through it. */
#ifndef PROXY_TUNNEL_H
#define PROXY_TUNNEL_H

#include "cli/cli.h"
#include "cli/proxy/settings.h"

enum exit_code run_tunnel(const struct settings *settings);

#endif
