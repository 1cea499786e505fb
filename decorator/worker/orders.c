#include "decorator/worker/orders.h"

#include "decorator/status/messages.h"
#include "decorator/worker/stream/connection.h"
#include "decorator/worker/tls/basis.h"
#include "decorator/worker/tls/session.h"

#define ITEM_MAX 1024 /* more than one connection_facts, or a page's own fields, can take */

/* Whether data can still pass between the peer and the application. */
static bool is_live(const struct connection *connection)
{
	if (!connection->tls.basis.peer_name)
		return false;
	return connection->phase == PHASE_OPEN || connection->phase == PHASE_FLUSHING;
}

static void put_connection(struct message *room, const struct connection *connection, int64_t now)
{
	const struct basis *basis = &connection->tls.basis;
	struct connection_facts facts = {
		.is_server = basis->is_server,
		.address = basis->remote.text,
		.peer_name = basis->peer_name,
		.version = basis->version,
		.group = basis->group,
		.age = (uint32_t)((now - connection->began) / 1000),
		.received = basis->received,
		.sent = basis->sent,
	};

	code_connection_facts(ENCODER(room), &facts);
}

static void list(uint32_t first_slot, struct message *answer)
{
	static uint8_t buffer[PACKET_MAX - ITEM_MAX];
	struct message room = MESSAGE(buffer, sizeof buffer);
	struct connections_page page = { .next_slot = NO_SLOT };
	int64_t now = now_ms();

	for (uint32_t index = 0; index < lane.slots_used; index++) {
		const struct connection *connection = lane.connections[index];

		if (!connection || !is_live(connection))
			continue;
		page.total++;
		if (index < first_slot)
			continue;
		if (room.at + ITEM_MAX <= room.size)
			put_connection(&room, connection, now);
		else
			page.next_slot = MIN(page.next_slot, index);
	}
	page.connections = message_view(&room);
	code_connections_page(ENCODER(answer), &page);
}

/* A handshake that is under way has no peer yet, so an order that names one passes it over. */
static bool is_meant(const struct connection *connection, const struct control_request *order)
{
	if (!is_live(connection) && connection->phase != PHASE_HANDSHAKE)
		return false;
	if (order->identity != 0 && !basis_has_identity(&connection->tls, order->identity))
		return false;
	return !order->peer || basis_has_peer(&connection->tls, order->peer);
}

static uint32_t cut(const struct control_request *order)
{
	static const struct error cause = { TLSSEP_STATUS_DENIED,
		                            "the connection was cut by tlssep disconnect" };
	uint32_t count = 0;

	for (uint32_t index = 0; index < lane.slots_used; index++) {
		struct connection *connection = lane.connections[index];

		if (connection && is_meant(connection, order)) {
			connection_cut(connection, &cause);
			count++;
		}
	}
	sessions_forget();
	return count;
}

void orders_serve(struct message untrusted, int socket)
{
	static uint8_t buffer[PACKET_MAX];
	struct message answer = MESSAGE(buffer, sizeof buffer);
	struct control_request order;

	code_control_request(DECODER(&untrusted), &order);
	if (!message_done(&untrusted))
		return;
	put_u32(&answer, TLSSEP_STATUS_OK);
	if (order.control == CONTROL_CUT)
		put_u32(&answer, cut(&order));
	else
		list(order.first_slot, &answer);
	(void)!message_send_by(socket, &answer, NULL, 0, 0);
}
