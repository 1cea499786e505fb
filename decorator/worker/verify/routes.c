#include "decorator/worker/verify/routes.h"

#include <openssl/x509v3.h>

/* A loop among the issuers can make a walk long and still give no route. */
#define STEPS_MAX 20000

#define UNREACHABLE (CHAIN_MAX + 1)

/* An issuer whose key usage forbids it still counts, so that the refusal can name that cause. */
static bool may_have_issued(X509 *issuer, X509 *subject)
{
	int result = X509_check_issued(issuer, subject);

	return result == X509_V_OK || result == X509_V_ERR_KEYUSAGE_NO_CERTSIGN;
}

static bool contains(const certificates *stack, int count, const X509 *certificate)
{
	for (int i = 0; i < count; i++)
		if (X509_cmp(sk_X509_value(stack, i), certificate) == 0)
			return true;
	return false;
}

/* Notes which of the peer's certificates this node may have issued. Returns whether any. */
static bool link_issuer(struct routes *routes, int issuer)
{
	bool any = false;

	for (int subject = 0; subject < routes->first_anchor; subject++) {
		/* OpenSSL never continues a chain above a self-signed certificate. */
		if (subject == issuer || X509_self_signed(routes->node[subject], 0) == 1)
			continue;
		if (may_have_issued(routes->node[issuer], routes->node[subject])) {
			routes->issued[subject][issuer] = true;
			any = true;
		}
	}
	return any;
}

static bool may_end_at(const struct routes *routes, int node)
{
	return node >= routes->first_anchor || (routes->may_end_anywhere && node > 0);
}

static int distance_of(const struct routes *routes, int node)
{
	int nearest = UNREACHABLE;

	if (routes->dropped[node])
		return UNREACHABLE;
	if (may_end_at(routes, node))
		return 0;
	for (int issuer = 1; issuer < routes->count; issuer++)
		if (routes->issued[node][issuer])
			nearest = MIN(nearest, routes->distance[issuer] + 1);
	return nearest;
}

/* With these distances, the walk never enters a dead end, or a loop that has no way out. */
static void measure(struct routes *routes)
{
	bool changed = true;

	for (int node = 0; node < routes->count; node++)
		routes->distance[node] = UNREACHABLE;
	while (changed) {
		changed = false;
		for (int node = routes->count - 1; node >= 0; node--) {
			int distance = distance_of(routes, node);

			if (distance < routes->distance[node]) {
				routes->distance[node] = distance;
				changed = true;
			}
		}
	}
}

void routes_begin(struct routes *routes, X509 *leaf, const certificates *sent,
                  const certificates *anchors, bool may_end_anywhere)
{
	*routes = (struct routes){
		.node = { leaf },
		.count = 1,
		.may_end_anywhere = may_end_anywhere,
		.length = 1,
		.wanted_length = 2,
		.steps_left = STEPS_MAX,
	};

	/* The peer's copy of an anchor is left out: it lacks the trust settings that ours may have.
	 */
	for (int i = 1; i < MIN(sk_X509_num(sent), CHAIN_MAX); i++) {
		X509 *certificate = sk_X509_value(sent, i);

		if (contains(sent, i, certificate))
			continue;
		if (may_end_anywhere || !contains(anchors, sk_X509_num(anchors), certificate))
			routes->node[routes->count++] = certificate;
	}
	routes->first_anchor = routes->count;
	for (int issuer = 1; issuer < routes->first_anchor; issuer++)
		link_issuer(routes, issuer);

	int limit = routes->first_anchor + ROUTE_ANCHORS_MAX;
	for (int i = 0; i < sk_X509_num(anchors) && routes->count < limit; i++) {
		routes->node[routes->count] = sk_X509_value(anchors, i);
		if (link_issuer(routes, routes->count))
			routes->count++;
	}
	measure(routes);
}

/* Whether the route so far, with this node added, could become one of the wanted length. */
static bool may_add(const struct routes *routes, int node)
{
	int last = routes->route[routes->length - 1];

	if (last >= routes->first_anchor || !routes->issued[last][node])
		return false;
	if (routes->length + 1 + routes->distance[node] > routes->wanted_length)
		return false;
	for (int i = 0; i < routes->length; i++)
		if (routes->route[i] == node)
			return false;
	return true;
}

/* Cuts the route back to before the first thing in it that has been dropped, if there is one. */
static void cut_back(struct routes *routes)
{
	for (int i = 1; i < routes->length; i++) {
		int node = routes->route[i];

		if (routes->dropped[node] || !routes->issued[routes->route[i - 1]][node])
			routes->length = i + 1;
	}
}

/* Removes the last node of the route, and returns the first that may take its place. */
static int step_back(struct routes *routes)
{
	routes->length--;
	return routes->route[routes->length] + 1;
}

/* A depth-first walk for each length in turn, which goes on from the last route that it gave. */
bool routes_next(struct routes *routes)
{
	int candidate = 1;

	cut_back(routes);
	if (routes->length > 1)
		candidate = step_back(routes);

	while (routes->steps_left > 0 && routes->distance[0] != UNREACHABLE &&
	       routes->wanted_length <= routes->first_anchor + 1) {
		routes->steps_left--;
		while (candidate < routes->count && !may_add(routes, candidate))
			candidate++;

		if (candidate < routes->count) {
			routes->route[routes->length++] = candidate;
			if (routes->length == routes->wanted_length)
				return true;
			candidate = 1;
		} else if (routes->length > 1) {
			candidate = step_back(routes);
		} else {
			routes->wanted_length++;
			candidate = 1;
		}
	}
	return false;
}

/* Returns the node, or -1. A peer may send a certificate twice, so this compares contents. */
static int node_of(const struct routes *routes, const X509 *certificate)
{
	for (int node = 0; node < routes->count; node++)
		if (routes->node[node] == certificate)
			return node;
	for (int node = 0; node < routes->first_anchor; node++)
		if (X509_cmp(routes->node[node], certificate) == 0)
			return node;
	return -1;
}

void routes_drop(struct routes *routes, const X509 *certificate)
{
	int node = node_of(routes, certificate);

	if (node < 0)
		return;
	routes->dropped[node] = true;
	measure(routes);
}

void routes_drop_step(struct routes *routes, const X509 *subject, const X509 *issuer)
{
	int from = node_of(routes, subject), to = node_of(routes, issuer);

	if (from < 0 || from >= routes->first_anchor || to < 0)
		return;
	routes->issued[from][to] = false;
	measure(routes);
}
