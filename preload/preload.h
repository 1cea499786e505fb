/*
 * What `tlssep run` loads into a program. Hooks with the names of OpenSSL's and GnuTLS's calls turn
 * each client connection into a tunnel (tunnel.h). The libraries' own objects stay, to hold what
 * the program has configured, but never shake hands.
 */
#ifndef PRELOAD_PRELOAD_H
#define PRELOAD_PRELOAD_H

#include "channel/util.h"
#include "tlssep.h"

#define HOOK __attribute__((visibility("default")))

/* library.c */

/*
 * A TLS library's own function. We link none of them, so that no program gains one, and look each
 * function up at its first use, since a plug-in may bring its library late.
 */
#define REAL(name) \
	__extension__({ \
		static void *_Atomic cached_; \
		(__typeof__(&(name)))library_function(#name, &cached_); \
	})

/* Ends the process if the program has not loaded the version that we were built for. */
void *library_function(const char *name, void *_Atomic *cache);

/* A function of a TLS library that the program has loaded, or our hook for it. Or NULL. */
void *loaded_function(const char *name);
void *own_function(const char *name);

/* The C library's own dlopen() and dlsym(), which loader.c hooks. */
typedef void *dlopen_function(const char *path, int flags);
typedef void *dlsym_function(void *library, const char *name);
dlopen_function *libc_dlopen(void);
dlsym_function *libc_dlsym(void);

/* Whether an address lies in the same shared object as a function. */
bool same_library(const void *address, const void *function);

/* Whether a file or directory is the distribution's store of CAs, under any name. */
bool is_system_store(const char *path);

/* The file that holds the distribution's CAs, or NULL. */
const char *system_bundle(void);

/* More CAs than this are a general bundle, which is checked here and not shown to the policy. */
#define OFFERED_CAS_MAX 32

/* complain.c */

/* One line on standard error, because few programs could show the cause of a refusal. */
void complain(const char *format, ...) PRINTF(1, 2);
void complain_unsupported(const char *what);

/* process.c */

/* Guards what all threads share. It is free in a forked child. */
void process_lock(void);
void process_unlock(void);

/* tlssep_start() on this process's decorator, which the first call starts. */
tlssep_status_t process_start(const tlssep_options_t *options, tlssep_desc_t *desc);

/* peer.c */

#define TARGET_SIZE (TLSSEP_MAX_NAME_SIZE + sizeof "[]:65535")

/* The socket beneath a program's own transport, or -1. Writes no bytes through push to find it. */
int peer_find_socket(ssize_t (*push)(void *owner, const void *data, size_t size), void *owner);

/*
 * The same, for a transport that drops empty writes, as those of libldap and GLib do. This pushes
 * the first byte of a ClientHello. If that does not go straight to a socket, where we drop it, then
 * the transport has taken it, and the caller must leave it out of the real hello.
 */
int peer_find_socket_with_a_byte(ssize_t (*push)(void *owner, const void *data, size_t size),
                                 void *owner, bool *ret_taken);

/* For the hooks that write: whether one of those is going on, and where its write has gone. */
bool peer_is_probe(const void *data);
bool peer_finding_socket(void);
void peer_found_socket(int fd);

/*
 * "HOST:PORT" or "HOST". Without a name, the host is the one that the program looked up or asked a
 * proxy for, or else the socket's peer. fd may be -1. On failure it prints the cause.
 */
MUST_CHECK bool peer_target(const char *name, int fd, char ret[static TARGET_SIZE]);

#endif
