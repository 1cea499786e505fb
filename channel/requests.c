#include "channel/requests.h"

#include "channel/protocol.h"

void code_request_header(struct codec codec, struct request_header *header)
{
	code_u32(codec, &header->request);
	code_u32(codec, &header->slot);
	code_u32(codec, &header->serial);
	code_require(codec, header->request < REQUEST_COUNT);
}

void code_reply_header(struct codec codec, struct reply_header *header)
{
	code_u32(codec, &header->status);
	code_u32(codec, &header->serial);
}

void code_open_request(struct codec codec, struct open_request *request)
{
	uint64_t supplied = 0;

	code_u32(codec, &request->flags);
	code_u32(codec, &request->handshake_timeout);
	code_u64(codec, &request->idle_timeout);
	code_string(codec, &request->expected_name);
	code_string(codec, &request->server_name);
	code_string(codec, &request->alpn);
	code_string(codec, &request->identity);
	code_string(codec, &request->pins);
	for (size_t i = 0; i < SUPPLY_COUNT; i++) {
		code_u32(codec, &request->supplied_sizes[i]);
		supplied += request->supplied_sizes[i];
	}
	code_require(codec, supplied <= TLSSEP_MAX_SUPPLIED);
	code_u32(codec, &request->resume);
	code_require(codec, request->resume <= TLSSEP_MAX_CONNECTIONS);
}

void code_set_request(struct codec codec, struct set_request *request)
{
	code_u32(codec, &request->number);
	code_require(codec, request->number < TLSSEP_MAX_SETS);
}

void code_file_request(struct codec codec, struct file_request *request)
{
	code_u64(codec, &request->offset);
	code_u64(codec, &request->length);
}

void code_feed_request(struct codec codec, struct feed_request *request)
{
	code_u32(codec, &request->size);
	code_require(codec, request->size <= FED_MAX);
}

void code_feed_reply(struct codec codec, struct feed_reply *reply)
{
	code_u32(codec, &reply->taken);
	code_bool(codec, &reply->unfinished);
}

void code_check_request(struct codec codec, struct check_request *request)
{
	code_string(codec, &request->identity);
}

void code_relay_request(struct codec codec, struct relay_request *request)
{
	code_bool(codec, &request->detached);
}
