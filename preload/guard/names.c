#include "preload/guard/names.h"

#include "preload/guard/libc.h"
#include "preload/guard/lock.h"
#include "preload/preload.h"

#include <arpa/inet.h>
#include <string.h>

#define ANSWERS_MAX 1024

struct answer {
	uint64_t turn; /* higher is more recent */
	char address[INET6_ADDRSTRLEN];
	char name[TLSSEP_MAX_NAME_SIZE]; /* the address again, if that was the question */
	bool shared; /* another name led to the address too, and has left the table */
};

static struct answer answers[ANSWERS_MAX];
static size_t answer_count;
static uint64_t last_turn;

static bool equal(const char *one, const char *other)
{
	return strcmp(one, other) == 0;
}

static struct answer *find_answer(const char *name, const char *address)
{
	for (size_t i = 0; i < answer_count; i++)
		if (equal(answers[i].address, address) && equal(answers[i].name, name))
			return &answers[i];
	return NULL;
}

/* A free place in the table, or else that of the oldest answer. */
static struct answer *make_room(void)
{
	struct answer *oldest = &answers[0];

	if (answer_count < ANSWERS_MAX)
		return &answers[answer_count++];

	for (size_t i = 0; i < answer_count; i++)
		if (answers[i].turn < oldest->turn)
			oldest = &answers[i];
	for (size_t i = 0; i < answer_count; i++)
		if (equal(answers[i].address, oldest->address))
			answers[i].shared = true;
	return oldest;
}

static void remember(const char *question, const struct endpoint *address)
{
	struct endpoint parsed;
	struct in_addr number;
	const char *name = question;

	if (inet_aton(question, &number))
		name = address->host;
	else if (endpoint_parse(question, &parsed))
		name = parsed.host;

	guard_lock();
	struct answer *answer = find_answer(name, address->host);
	if (!answer) {
		answer = make_room();
		answer->shared = answer->shared && equal(answer->address, address->host);
		memcpy(answer->address, address->host, sizeof answer->address);
		snprintf(answer->name, sizeof answer->name, "%s", name);
	}
	answer->turn = ++last_turn;
	guard_unlock();
}

bool names_find(const char *host, char ret[static TLSSEP_MAX_NAME_SIZE])
{
	const struct answer *latest = NULL;
	bool several = false;

	guard_lock();
	for (size_t i = 0; i < answer_count; i++) {
		if (!equal(answers[i].address, host))
			continue;
		if (latest || answers[i].shared)
			several = true;
		if (!latest || answers[i].turn > latest->turn)
			latest = &answers[i];
	}
	snprintf(ret, TLSSEP_MAX_NAME_SIZE, "%s", latest ? latest->name : host);
	guard_unlock();

	/* A program that last asked for the address itself means that, whatever else leads there.
	 */
	return !several || equal(ret, host);
}

bool names_same_host(const char *one, const char *other)
{
	bool same = equal(one, other);

	guard_lock();
	if (find_answer(one, other) || find_answer(other, one))
		same = true;
	for (size_t i = 0; !same && i < answer_count; i++)
		if (equal(answers[i].address, one) && find_answer(answers[i].name, other))
			same = true;
	guard_unlock();
	return same;
}

HOOK int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                     struct addrinfo **ret)
{
	int result = libc()->getaddrinfo(name, service, hints, ret);

	/* With this flag, the program only converts an address that it already has. */
	if (result != 0 || !name || (hints && hints->ai_flags & AI_NUMERICHOST))
		return result;
	for (const struct addrinfo *each = *ret; each; each = each->ai_next) {
		struct endpoint address;

		if (endpoint_of_address(each->ai_addr, each->ai_addrlen, &address))
			remember(name, &address);
	}
	return 0;
}

static void remember_entry(const char *name, const struct hostent *entry)
{
	if (!entry)
		return;
	for (char **each = entry->h_addr_list; *each; each++) {
		struct endpoint address = endpoint_of_bytes(entry->h_addrtype, *each, 0);

		remember(name, &address);
	}
}

HOOK struct hostent *gethostbyname(const char *name)
{
	struct hostent *entry = libc()->gethostbyname(name);

	remember_entry(name, entry);
	return entry;
}

HOOK struct hostent *gethostbyname2(const char *name, int family)
{
	struct hostent *entry = libc()->gethostbyname2(name, family);

	remember_entry(name, entry);
	return entry;
}

HOOK int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t size,
                         struct hostent **ret, int *ret_error)
{
	int result = libc()->gethostbyname_r(name, entry, buffer, size, ret, ret_error);

	if (result == 0)
		remember_entry(name, *ret);
	return result;
}

HOOK int gethostbyname2_r(const char *name, int family, struct hostent *entry, char *buffer,
                          size_t size, struct hostent **ret, int *ret_error)
{
	int result = libc()->gethostbyname2_r(name, family, entry, buffer, size, ret, ret_error);

	if (result == 0)
		remember_entry(name, *ret);
	return result;
}
