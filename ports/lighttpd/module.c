/*
 * SPDX-License-Identifier: ISC
 *
 * mod_tlssep's directives and hooks. No directive begins with "ssl.", which would make lighttpd
 * load mod_openssl.
 */
#include "port.h"

#include "configfile.h"
#include "plugin.h"

#include <stdlib.h>
#include <string.h>

enum { ENGINE, IDENTITY, CLIENT_CERT, REMOTE_USER, PROFILE };

#define KEY(name, type) \
	{ \
		CONST_STR_LEN(name), type, T_CONFIG_SCOPE_CONNECTION \
	}

/* check_scope() refuses a misplaced one, where the core would only warn. */
static const config_plugin_keys_t keys[] = {
	[ENGINE] = KEY("tlssep.engine", T_CONFIG_BOOL),
	[IDENTITY] = KEY("tlssep.identity", T_CONFIG_STRING),
	[CLIENT_CERT] = KEY("tlssep.client-cert", T_CONFIG_STRING),
	[REMOTE_USER] = KEY("tlssep.remote-user", T_CONFIG_BOOL),
	[PROFILE] = KEY("tlssep.profile", T_CONFIG_STRING),
	{ NULL, 0, T_CONFIG_UNSET, T_CONFIG_SCOPE_UNSET },
};

struct settings {
	bool engine, remote_user;
	unsigned int client_cert; /* a flag of tlssep_options_t, or 0 */
	const char *identity, *profile;
};

struct module {
	PLUGIN_DATA;
	struct settings defaults;
	tlssep_context_t context;
	bool started, logged;
};

int module_slot;

/* Settings */

static config_plugin_value_t *values_of(const struct module *module, int block)
{
	return module->cvlist + module->cvlist[block].v.u2[0];
}

static void merge(struct settings *settings, const config_plugin_value_t *value)
{
	for (; value->k_id != -1; value++) {
		if (value->k_id == ENGINE)
			settings->engine = value->v.u;
		else if (value->k_id == IDENTITY)
			settings->identity = value->v.b->ptr;
		else if (value->k_id == CLIENT_CERT)
			settings->client_cert = value->v.u;
		else if (value->k_id == REMOTE_USER)
			settings->remote_user = value->v.u;
		else if (value->k_id == PROFILE)
			settings->profile = value->v.b->ptr;
	}
}

static struct settings settings_for(request_st *r, const struct module *module)
{
	struct settings settings = module->defaults;

	for (int block = 1; block < module->nconfig; block++)
		if (config_check_cond(r, module->cvlist[block].k_id))
			merge(&settings, values_of(module, block));
	return settings;
}

/* A handshake begins when only the socket is known. */
static bool check_scope(server *srv, int condition, int key)
{
	const data_config *block = (const data_config *)srv->config_context->data[condition];

	while (key != PROFILE && block->context_ndx != 0 && block->comp == COMP_SERVER_SOCKET)
		block = block->parent;
	if (block->context_ndx == 0 || key == CLIENT_CERT || key == REMOTE_USER)
		return true;
	LOG(srv->errh, "%s belongs at the top level%s", keys[key].k,
	    key == PROFILE ? "" : " or under $SERVER[\"socket\"] alone");
	return false;
}

static bool parse_client_cert(server *srv, config_plugin_value_t *value)
{
	const char *word = value->v.b->ptr ? value->v.b->ptr : "";

	if (strcmp(word, "required") == 0) {
		value->v.u = TLSSEP_CLIENT_CERT;
	} else if (strcmp(word, "optional") == 0) {
		value->v.u = TLSSEP_OPTIONAL_CERT;
	} else if (strcmp(word, "none") == 0) {
		value->v.u = 0;
	} else {
		LOG(srv->errh, "tlssep.client-cert is \"none\", \"optional\" or \"required\"");
		return false;
	}
	value->vtype = T_CONFIG_INT;
	return true;
}

static bool parse_settings(server *srv, struct module *module)
{
	if (!config_plugin_values_init(srv, module, keys, "mod_tlssep"))
		return false;
	/* The first block is the top level, and its second number says whether it has values. */
	for (int block = !module->cvlist[0].v.u2[1]; block < module->nconfig; block++) {
		for (config_plugin_value_t *value = values_of(module, block); value->k_id != -1;
		     value++)
			if (!check_scope(srv, module->cvlist[block].k_id, value->k_id) ||
			    (value->k_id == CLIENT_CERT && !parse_client_cert(srv, value)))
				return false;
		if (block == 0)
			merge(&module->defaults, values_of(module, block));
	}
	return true;
}

/* Start-up */

static bool is_loaded(const server *srv, const char *name)
{
	const array *modules = srv->srvconf.modules;

	for (size_t i = 0; i < modules->used; i++)
		if (strcmp(name, ((const data_string *)modules->data[i])->value.ptr) == 0)
			return true;
	return false;
}

static bool is_only_tls_module(server *srv)
{
	static const char *const others[] = { "mod_openssl", "mod_gnutls", "mod_mbedtls", "mod_nss",
		                              "mod_wolfssl" };

	for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
		if (is_loaded(srv, others[i])) {
			LOG(srv->errh, "remove %s and the ssl.* directives", others[i]);
			return false;
		}
	}
	return true;
}

static tlssep_status_t prepare_socket(struct module *module, const struct settings *settings)
{
	if (!settings->engine)
		return TLSSEP_STATUS_OK;
	if (!module->started) {
		tlssep_context_options_t options = { .profile = settings->profile };
		tlssep_status_t status = tlssep_init_with(&module->context, &options);

		if (status != TLSSEP_STATUS_OK)
			return status;
		module->started = true;
	}
	return tlssep_check_identity(&module->context, settings->identity);
}

/* Runs before chroot, setuid and fork, and the context outlives all three. */
static handler_t start(server *srv, void *data)
{
	struct module *module = data;

	module_slot = module->id;
	module->logged = is_loaded(srv, "mod_accesslog");
	if (!is_only_tls_module(srv) || !parse_settings(srv, module))
		return HANDLER_ERROR;

	tlssep_status_t status = prepare_socket(module, &module->defaults);

	for (int block = 1; status == TLSSEP_STATUS_OK && block < module->nconfig; block++) {
		struct settings settings = module->defaults;

		merge(&settings, values_of(module, block));
		status = prepare_socket(module, &settings);
	}
	if (status == TLSSEP_STATUS_OK)
		return HANDLER_GO_ON;
	LOG(srv->errh, "%s", tlssep_detail());
	return HANDLER_ERROR;
}

static void *create(void)
{
	return ck_calloc(1, sizeof(struct module));
}

static void destroy(void *data)
{
	struct module *module = data;

	events_stop();
	if (module->started)
		tlssep_terminate(&module->context);
}

/* Connections and requests */

static handler_t on_accept(connection *con, void *data)
{
	struct module *module = data;
	struct settings settings = settings_for(&con->request, module);
	tlssep_options_t options = {
		.flags = TLSSEP_SERVER | TLSSEP_NAMELESS | settings.client_cert,
		.alpn = con->request.conf.h2proto ? "h2,http/1.1,http/1.0" : "http/1.1,http/1.0",
		.identity = settings.identity,
	};

	if (!settings.engine)
		return HANDLER_GO_ON;
	if (!transport_open(con, &module->context, &options))
		return HANDLER_ERROR;
	con->is_ssl_sock = 1;
	con->proto_default_port = 443;                     /* which makes the scheme "https" */
	((server_socket *)con->srv_socket)->is_ssl = true; /* for mod_proxy's Forwarded */
	return HANDLER_GO_ON;
}

static handler_t on_close(connection *con, void *data)
{
	transport_close(con);
	return HANDLER_GO_ON;
}

/* The core asks for the variables only when something needs them. */
static handler_t on_environment(request_st *r, void *data)
{
	const struct module *module = data;
	tlssep_desc_t *desc = transport_desc(r->con);

	if (desc && !r->plugin_ctx[module_slot]) {
		r->plugin_ctx[module_slot] = data; /* as a mark that it is done */
		set_variables(r, desc, settings_for(r, module).remote_user);
	}
	return HANDLER_GO_ON;
}

static handler_t on_reset(request_st *r, void *data)
{
	r->plugin_ctx[module_slot] = NULL;
	return HANDLER_GO_ON;
}

/* A host or a URL may demand the certificate that its socket leaves optional. */
static handler_t on_request(request_st *r, void *data)
{
	const struct module *module = data;
	tlssep_desc_t *desc = transport_desc(r->con);
	bool verified = desc && has_client_certificate(desc);

	/* mod_auth and mod_accesslog read the variables without asking for them. */
	if (verified || module->logged)
		on_environment(r, data);
	if (verified || settings_for(r, module).client_cert != TLSSEP_CLIENT_CERT)
		return HANDLER_GO_ON;
	r->http_status = 403;
	r->handler_module = NULL;
	return HANDLER_FINISHED;
}

/* After chroot and setuid there is no starting another decorator, so leave it to a supervisor. */
static void exit_if_lost(server *srv, struct module *module)
{
	if (module->started && tlssep_mode(&module->context, NULL) != TLSSEP_STATUS_OK) {
		LOG(srv->errh, "%s; exiting", tlssep_detail());
		exit(EXIT_FAILURE);
	}
}

static handler_t each_second(server *srv, void *data)
{
	exit_if_lost(srv, data);
	for (connection *con = srv->conns; con; con = con->next) {
		transport_notice_progress(con);
		transport_notice_end(con);
	}
	return HANDLER_GO_ON;
}

/* The parent of several workers has no timer, and would start them again for ever. */
static handler_t on_child_exit(server *srv, void *data, pid_t pid, int status)
{
	exit_if_lost(srv, data);
	return HANDLER_GO_ON;
}

__attribute__((visibility("default"))) int mod_tlssep_plugin_init(plugin *p)
{
	p->version = LIGHTTPD_VERSION_ID;
	p->name = "tlssep";
	p->init = create;
	p->cleanup = destroy;
	p->priv_defaults = start;
	p->handle_connection_accept = on_accept;
	p->handle_connection_shut_wr = on_close;
	p->handle_connection_close = on_close;
	p->handle_uri_raw = on_request;
	p->handle_request_env = on_environment;
	p->handle_request_reset = on_reset;
	p->handle_trigger = each_second;
	p->handle_waitpid = on_child_exit;
	return 0;
}
