/*
 * The policy's verdict stands in for the system's CAs. On credentials, a request for them is only
 * noted. A trust list, which GLib builds, may serve other checks too, so there they are loaded, and
 * we note that the list holds nothing else.
 */
#include "preload/gnutls/trust.h"

#include "preload/table.h"

#include <string.h>

/* The trust lists that hold the system's CAs and nothing else. An entry is the list's address. */
static struct table system_lists;

/* Gives 1, because programs take it for the number of CAs and fail if there are none. */
static int want_system(gnutls_certificate_credentials_t real)
{
	struct credentials *credentials = credentials_of(real);

	if (!credentials)
		return GNUTLS_E_INVALID_REQUEST;
	credentials->wants_system = true;
	return 1;
}

HOOK int gnutls_certificate_set_x509_system_trust(gnutls_certificate_credentials_t real)
{
	return want_system(real);
}

HOOK int gnutls_certificate_set_x509_trust_file(gnutls_certificate_credentials_t real,
                                                const char *path, gnutls_x509_crt_fmt_t format)
{
	if (is_system_store(path))
		return want_system(real);
	return REAL(gnutls_certificate_set_x509_trust_file)(real, path, format);
}

HOOK int gnutls_certificate_set_x509_trust_dir(gnutls_certificate_credentials_t real,
                                               const char *path, gnutls_x509_crt_fmt_t format)
{
	if (is_system_store(path))
		return want_system(real);
	return REAL(gnutls_certificate_set_x509_trust_dir)(real, path, format);
}

/* The caller releases ret->data. */
static bool read_system_bundle(gnutls_datum_t *ret)
{
	const char *path = system_bundle();

	return path && REAL(gnutls_load_file)(path, ret) >= 0;
}

/* Whether these are the certificates of the system's bundle, in its order. */
static bool is_system_list(const gnutls_x509_crt_t *list, unsigned count)
{
	gnutls_datum_t bundle;
	gnutls_x509_crt_t *system;
	unsigned system_count;

	if (count <= OFFERED_CAS_MAX || !read_system_bundle(&bundle))
		return false;
	int result = REAL(gnutls_x509_crt_list_import2)(&system, &system_count, &bundle,
	                                                GNUTLS_X509_FMT_PEM, 0);
	release(bundle.data);
	if (result < 0)
		return false;

	bool same = count == system_count;
	for (unsigned i = 0; same && i < count; i++)
		same = REAL(gnutls_x509_crt_equals)(list[i], system[i]);
	free_certificates(system, system_count);
	release(system);
	return same;
}

static bool is_system_text(const gnutls_datum_t *text)
{
	gnutls_datum_t bundle;

	if (!text || !text->data || !read_system_bundle(&bundle))
		return false;
	bool same = text->size == bundle.size && memcmp(text->data, bundle.data, bundle.size) == 0;
	release(bundle.data);
	return same;
}

/* Some programs, such as lftp, read the system's bundle by themselves. */
HOOK int gnutls_certificate_set_x509_trust(gnutls_certificate_credentials_t real,
                                           gnutls_x509_crt_t *list, int count)
{
	if (count > 0 && is_system_list(list, (unsigned)count))
		return want_system(real);
	return REAL(gnutls_certificate_set_x509_trust)(real, list, count);
}

HOOK int gnutls_certificate_set_x509_trust_mem(gnutls_certificate_credentials_t real,
                                               const gnutls_datum_t *text,
                                               gnutls_x509_crt_fmt_t format)
{
	if (is_system_text(text))
		return want_system(real);
	return REAL(gnutls_certificate_set_x509_trust_mem)(real, text, format);
}

/* GnuTLS looks at CRLs only once it has found the CA, so nothing can stand in for that. */
static void note_crl(gnutls_certificate_credentials_t real)
{
	struct credentials *credentials = credentials_of(real);

	if (credentials)
		credentials->has_crl = true;
}

HOOK int gnutls_certificate_set_x509_crl_file(gnutls_certificate_credentials_t real,
                                              const char *path, gnutls_x509_crt_fmt_t format)
{
	note_crl(real);
	return REAL(gnutls_certificate_set_x509_crl_file)(real, path, format);
}

HOOK int gnutls_certificate_set_x509_crl_mem(gnutls_certificate_credentials_t real,
                                             const gnutls_datum_t *crl,
                                             gnutls_x509_crt_fmt_t format)
{
	note_crl(real);
	return REAL(gnutls_certificate_set_x509_crl_mem)(real, crl, format);
}

HOOK int gnutls_certificate_set_x509_crl(gnutls_certificate_credentials_t real,
                                         gnutls_x509_crl_t *list, int count)
{
	if (count > 0)
		note_crl(real);
	return REAL(gnutls_certificate_set_x509_crl)(real, list, count);
}

gnutls_x509_trust_list_t trust_of(const struct credentials *credentials)
{
	gnutls_x509_trust_list_t trust;

	REAL(gnutls_certificate_get_trust_list)(credentials->real, &trust);
	return trust;
}

void free_certificates(gnutls_x509_crt_t *list, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		REAL(gnutls_x509_crt_deinit)(list[i]);
}

unsigned trust_list_cas(const struct credentials *credentials, gnutls_x509_crt_t *list,
                        unsigned limit)
{
	gnutls_x509_trust_list_t trust = trust_of(credentials);
	gnutls_x509_trust_list_iter_t cursor = NULL;
	gnutls_x509_crt_t ca;
	unsigned count = 0;

	while (count < limit &&
	       REAL(gnutls_x509_trust_list_iter_get_ca)(trust, &cursor, &ca) >= 0) {
		if (list)
			list[count] = ca;
		else
			free_certificates(&ca, 1);
		count++;
	}
	REAL(gnutls_x509_trust_list_iter_deinit)(cursor);
	return count;
}

bool trust_is_system(const struct credentials *credentials)
{
	if (credentials->has_crl)
		return false;
	if (table_find(&system_lists, (uintptr_t)trust_of(credentials)))
		return true;
	return credentials->wants_system && trust_list_cas(credentials, NULL, 1) == 0;
}

static bool is_empty(gnutls_x509_trust_list_t list)
{
	gnutls_x509_trust_list_iter_t cursor = NULL;
	gnutls_x509_crt_t ca;
	bool empty = REAL(gnutls_x509_trust_list_iter_get_ca)(list, &cursor, &ca) < 0;

	if (!empty)
		free_certificates(&ca, 1);
	REAL(gnutls_x509_trust_list_iter_deinit)(cursor);
	return empty;
}

HOOK int gnutls_x509_trust_list_add_system_trust(gnutls_x509_trust_list_t list, unsigned int flags,
                                                 unsigned int verify_flags)
{
	bool was_empty = is_empty(list);
	int result = REAL(gnutls_x509_trust_list_add_system_trust)(list, flags, verify_flags);
	uintptr_t *entry = was_empty && result >= 0 ? malloc(sizeof *entry) : NULL;

	if (entry) {
		*entry = (uintptr_t)list;
		if (!table_add(&system_lists, entry))
			free(entry);
	}
	return result;
}

/* After any other change, the list is the program's own, and the chain must really lead to it. */
static void note_change(gnutls_x509_trust_list_t list)
{
	free(table_remove(&system_lists, (uintptr_t)list));
}

#define CHANGES_LIST(name, arguments, ...) \
	HOOK int name(gnutls_x509_trust_list_t list, __VA_ARGS__) \
	{ \
		note_change(list); \
		return REAL(name) arguments; \
	}

CHANGES_LIST(gnutls_x509_trust_list_add_cas, (list, cas, count, flags),
             const gnutls_x509_crt_t *cas, unsigned count, unsigned flags)
CHANGES_LIST(gnutls_x509_trust_list_remove_cas, (list, cas, count), const gnutls_x509_crt_t *cas,
             unsigned count)
CHANGES_LIST(gnutls_x509_trust_list_add_crls, (list, crls, count, flags, verify_flags),
             const gnutls_x509_crl_t *crls, unsigned count, unsigned flags, unsigned verify_flags)
CHANGES_LIST(gnutls_x509_trust_list_add_trust_mem, (list, cas, crls, format, flags, verify_flags),
             const gnutls_datum_t *cas, const gnutls_datum_t *crls, gnutls_x509_crt_fmt_t format,
             unsigned flags, unsigned verify_flags)
CHANGES_LIST(gnutls_x509_trust_list_add_trust_file, (list, cas, crls, format, flags, verify_flags),
             const char *cas, const char *crls, gnutls_x509_crt_fmt_t format, unsigned flags,
             unsigned verify_flags)
CHANGES_LIST(gnutls_x509_trust_list_add_trust_dir, (list, cas, crls, format, flags, verify_flags),
             const char *cas, const char *crls, gnutls_x509_crt_fmt_t format, unsigned flags,
             unsigned verify_flags)
CHANGES_LIST(gnutls_x509_trust_list_remove_trust_mem, (list, cas, format),
             const gnutls_datum_t *cas, gnutls_x509_crt_fmt_t format)
CHANGES_LIST(gnutls_x509_trust_list_remove_trust_file, (list, cas, format), const char *cas,
             gnutls_x509_crt_fmt_t format)

HOOK void gnutls_x509_trust_list_deinit(gnutls_x509_trust_list_t list, unsigned int all)
{
	note_change(list);
	REAL(gnutls_x509_trust_list_deinit)(list, all);
}

/* These two free the credentials' list, and some builds of GnuTLS skip our hook for that. */
static void note_release(gnutls_certificate_credentials_t real)
{
	const struct credentials *credentials = credentials_of(real);

	if (credentials)
		note_change(trust_of(credentials));
}

HOOK void gnutls_certificate_set_trust_list(gnutls_certificate_credentials_t real,
                                            gnutls_x509_trust_list_t list, unsigned flags)
{
	struct credentials *credentials = credentials_of(real);

	note_release(real);
	if (credentials)
		credentials->wants_system = false;
	REAL(gnutls_certificate_set_trust_list)(real, list, flags);
}

HOOK void gnutls_certificate_free_credentials(gnutls_certificate_credentials_t real)
{
	note_release(real);
	credentials_forget(real);
	REAL(gnutls_certificate_free_credentials)(real);
}
